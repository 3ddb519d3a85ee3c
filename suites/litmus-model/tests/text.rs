//! Reading and writing `.litmus` text.

use std::assert_matches;

use gpusweep_litmus_model::{Breadth, ErrorKind, Feature, Model, Space, Test, generate, parse, permitted};

const MODERN: &str = "PTX MP\n\"a {quoted}\nnote\"\n{ x=0; P1:r0 = 0 }\n P0@cta 0,gpu 0 | P1@cta 1,gpu 0 ;\n \
    st.weak x, 1 | ld.acquire.gpu r0, y ;\n st.release.gpu y, 1 | ld.weak r1, x ;\nexists (P1:r0 == 1 /\\ 1: r1=0)";

/// Two threads in the 2015 dialect, with `r8` pointing at x and `r9` at y.
fn old(rows: &str, tail: &str) -> String {
    let registers = "0:.reg .b64 r8 = x; 0:.reg .b64 r9 = y; 1:.reg .b64 r8 = x; 1:.reg .b64 r9 = y;";
    format!("GPU_PTX old\n{{ {registers} 0:.reg .pred p; }}\nT0 | T1 ;\n{rows}\n{tail}")
}

/// The final states of one thread of the 2015 dialect.
fn outcomes(code: &[&str], shown: &str) -> Vec<String> {
    let rows: String = code.iter().map(|cell| format!("{cell} | ;\n")).collect();
    let test = read(&old(&rows, &format!("ScopeTree(grid(cta T0)(cta T1)) locations [{shown}]")));
    permitted(&test, Model::Ptx).expect("it is small").iter().map(|state| test.describe(state)).collect()
}

fn read(text: &str) -> Test {
    let test = parse(text).expect("the text is a test");
    assert_eq!(parse(&test.to_string()).as_ref(), Ok(&test));
    test
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    for saved in [
        MODERN.replace('\n', "\r\n"),
        format!("\u{feff}{MODERN}\n\n"),
        MODERN.replace(' ', "\t"),
        MODERN.replace(' ', "\u{a0}"),
        MODERN.replace(" |", " (* a (* nested *) | remark *) |"),
        format!("(* é *)\n{MODERN};\n<< ignored >>"),
    ] {
        assert_eq!(read(&saved), read(MODERN), "{saved}");
    }
}

#[test]
fn scope_trees_may_skip_levels() {
    for (tree, same_gpu, same_cta, same_warp) in [
        ("(device(kernel(cta(warp T0 T1))))", true, true, true),
        ("(device (cta T0 T1))", true, true, false),
        ("(kernel (warp T0) (warp T1))", true, false, false),
        ("(device (cta T1)) (device (cta T0))", false, false, false),
    ] {
        let test = read(&old("|;", &format!("scopeTree {tree}")));
        let (a, b) = (test.threads[0].place, test.threads[1].place);
        assert_eq!(
            (a.gpu == b.gpu, a.cta == b.cta, a.warp == b.warp),
            (same_gpu, same_cta, same_warp),
            "{tree}"
        );
    }
}

#[test]
fn the_map_or_a_qualifier_puts_a_location_in_shared_memory() {
    let test =
        read(&old("ld.shared.s32 r0,[r8] | ld.s32 r0,[r9] ;", "scopeTree (cta T0 T1) y: local; z: global"));
    let spaces: Vec<_> = test.locations.iter().map(|it| it.space).collect();
    assert_eq!(spaces, [Space::Shared, Space::Shared, Space::Global]);
}

#[test]
fn predicates_guard_instructions_and_branches() {
    let code =
        ["setp.eq.s32 p,1,1", "@p mov.s32 r0,5", "@!p mov.s32 r1,6", "@p bra END", "mov.s32 r2,7", "END:"];
    assert_eq!(outcomes(&code, "0:r0; 0:r1; 0:r2"), ["0:r0=5; 0:r1=0; 0:r2=0;"]);
}

#[test]
fn comparisons_follow_the_sign_of_their_type() {
    for (comparison, signed, unsigned) in [("lt", 1, 0), ("le", 1, 0), ("gt", 0, 1), ("ge", 0, 1)] {
        let code =
            [format!("setp.{comparison}.s32 r0,-1,1"), format!("setp.{comparison}.u32 r1,0xFFFFFFFF,1")];
        assert_eq!(
            outcomes(&[&code[0], &code[1]], "0:r0; 0:r1"),
            [format!("0:r0={signed}; 0:r1={unsigned};")]
        );
    }
}

#[test]
fn an_address_follows_its_register_through_moves_and_fake_dependencies() {
    let code = [
        "atom.global.add.s32 r0,[r8],3",
        "and.b32 r1,r0,0x80000000",
        "cvt.u64.u32 r2,r1",
        "add.u64 r3,r9,r2",
        "mov.b64 r8,r3",
        "atom.cas.b32 r0,[r8],0,4",
    ];
    assert_eq!(outcomes(&code, "x; y"), ["[x]=3; [y]=4;"]);
}

#[test]
fn negation_binds_tightest_and_implication_loosest() {
    let test = read(&old("|;", r"scopeTree (cta T0 T1) ~ exists ~x=1 /\ y<2 \/ [y]!=0:r0 => false"));
    assert_eq!(test.describe_condition(), r"~exists (not (not ([x]=1) /\ [y]<2 \/ [y]!=0:r0) \/ false)");
}

#[test]
fn a_fault_is_reported_with_its_place_and_cause() {
    for (from, to, message) in [
        ("st.weak x", "sto.weak x", "line 6, column 2: expected an instruction, found `sto`"),
        ("st.weak x", "st.acquire.gpu x", "line 6, column 2: `.acquire` does not belong in `st.acquire.gpu`"),
        ("st.weak x", "st.weak.gpu x", "line 6, column 2: `.gpu` does not belong in `st.weak.gpu`"),
        ("release.gpu", "release", "line 7, column 2: `st.release` needs one of .cta .gpu .gl .sys"),
        ("x, 1 |", "x, one |", "line 6, column 13: P0 has no register `one`"),
        ("| ld.weak r1, x ", "", "line 7, column 22: each row needs 2 cells, one for each thread"),
        ("ld.weak r1, x", "goto LC9", "line 7, column 29: this thread has no label `LC9`"),
        ("P1:r0 ==", "P2:r0 ==", "line 8, column 9: the program has no thread P2"),
        ("P1:r0 = 0", "P2:r0 = 0", "line 4, column 8: the program has no thread P2"),
        ("x=0;", "x=0; x=1;", "line 4, column 8: `x` already has another initial value"),
        ("note\"", "note", "line 2, column 1: this quote is never closed"),
        ("exists", "exists (* ", "line 8, column 8: this comment is never closed"),
        ("r1=0)", "r1=0) x=1", r"line 8, column 32: expected `/\`, `\/` or the end of the file, found `x`"),
        (
            "exists",
            "x: shared exists",
            "line 8, column 1: `x` is in shared memory, but threads of different CTAs access it",
        ),
    ] {
        let error = parse(&MODERN.replace(from, to)).unwrap_err();
        assert_eq!(error.to_string(), message);
        assert_matches!(error.kind, ErrorKind::Syntax(_));
    }
    let contradiction = old("ld.shared.s32 r0,[r8] | ;", "scopeTree (cta T0 T1) x: global");
    assert_eq!(
        parse(&contradiction).unwrap_err().to_string(),
        "line 4, column 1: `x` is in global memory, not shared"
    );
}

#[test]
fn an_unsupported_feature_is_named() {
    for (from, to, feature) in [
        ("st.weak x, 1", "LC0: goto LC0", Feature::Loop),
        ("st.weak x, 1", "bar.cta.sync 0", Feature::Barrier),
        ("st.weak x, 1", "fence.proxy.alias", Feature::Proxy),
        ("x=0;", "s @ surface aliases x;", Feature::Proxy),
        ("x=0;", "x=&y;", Feature::Pointer),
        ("st.weak x, 1", "st.weak x, x", Feature::Pointer),
        ("st.weak x, 1", "st.weak x+4, 1", Feature::Pointer),
        ("st.weak x, 1", "st.weak.u64 x, 1", Feature::DataType),
        ("st.weak x, 1", "st.weak x, 4294967296", Feature::DataType),
        ("st.weak x, 1", "fence.sc.cluster", Feature::Instruction("fence.sc.cluster".to_owned())),
        ("PTX", "Vulkan", Feature::Dialect("VULKAN".to_owned())),
        ("P1@", "P16@", Feature::Size(16, "threads")),
        ("exists ", &format!("exists {}", "(".repeat(100_000)), Feature::Size(64, "levels of nesting")),
        ("note", &"n".repeat(300_000), Feature::Size(256 * 1024, "bytes in a file")),
    ] {
        assert_eq!(parse(&MODERN.replace(from, to)).unwrap_err().kind, ErrorKind::Unsupported(feature));
    }
    let chosen = old("@p mov.b64 r8,r9 | ;", "scopeTree (cta T0 T1)");
    assert_eq!(parse(&chosen).unwrap_err().kind, ErrorKind::Unsupported(Feature::Pointer));
}

#[test]
fn a_broken_file_is_a_fault_even_if_it_also_uses_an_unsupported_feature() {
    let text = MODERN.replace("st.weak x, 1", "bar.cta.sync 0").replace("exists", "exists /");
    assert_matches!(parse(&text).unwrap_err().kind, ErrorKind::Syntax(_));
}

#[test]
fn every_generated_test_reads_back_equal() {
    for test in generate(Breadth::Full) {
        assert_eq!(parse(&test.to_string()), Ok(test));
    }
}

#[test]
fn text_that_would_be_slow_to_read_print_or_judge_is_refused() {
    let long = "x".repeat(65);
    let (name, questions) =
        ("more than 64 characters in a name", "more than 256 comparisons and recorded variables");
    for (rest, expected) in [
        (format!("{{}} P0@cta 0,gpu 0; st.weak {long}, 1; exists (x=1)"), name),
        (format!("{{}} P0@cta 0,gpu 0; ld.weak {long}, x; exists (x=1)"), name),
        (format!("{{}} P0@cta 0,gpu 0; st.weak x, 1; exists {} x=1", r"x=1 \/".repeat(256)), questions),
        (format!("{{}} P0@cta 0,gpu 0; st.weak x, 1; locations [{}]", "x;".repeat(257)), questions),
        ("<<".repeat(100_000), "this comment is never closed"),
    ] {
        let error = parse(&format!("PTX a {rest}")).unwrap_err().to_string();
        assert!(error.ends_with(expected), "{error}");
    }
}
