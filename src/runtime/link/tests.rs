use std::collections::BTreeSet;

use super::bind::{Signature, UPSTREAM, bind, find, tools_script};
use super::emit::emit;
use super::*;

/// Shaped like the release: a helper script, `Tool.define` on its own, and namespace objects filled
/// by the helper.
const HELPER: (&str, &str) = ("helper.js", "var e=(o,g)=>{};export{e as x}");
const DEFINE: (&str, &str) = (
    "define.js",
    r#"var n="ToolInvalidArgumentsError";function d(i){return{init:i}}
    function t(i){return i.init()}export{d,t}"#,
);

/// Loads `scripts`, in which `~/` stands for the root of packed files, from the first one.
fn load(scripts: &[(&str, &str)]) -> Graph {
    let scripts: Vec<_> = scripts
        .iter()
        .chain(&[HELPER, DEFINE])
        .map(|(name, text)| (*name, text.replace("~/", unpack::ROOT)))
        .collect();
    let files: PackedFiles = scripts.iter().map(|(name, text)| (*name, text.as_bytes())).collect();
    let mut graph = Graph::default();
    graph.load(&files, scripts[0].0).unwrap();
    cut::settle_dynamic_imports(&mut graph, &files).unwrap();
    graph
}

/// Every script that `main.js` keeps, joined. Each must parse again.
fn sliced(graph: &Graph) -> String {
    let slice = slice::reachable(graph, "main.js").unwrap();
    let scripts = slice.keys().map(|name| emit(graph, &slice, name));
    scripts.inspect(|script| drop(parse::parse(script).unwrap())).collect()
}

/// Slices `library`, which exports `a`, for an entry that runs `usage`. Strings in it say whether
/// they must stay.
#[track_caller]
fn check(usage: &str, library: &str) {
    let main = format!("import{{a}}from'~/library.js';{usage}");
    let library = format!("import{{x}}from'~/helper.js';{library};export{{a}}");
    let kept = sliced(&load(&[("main.js", &main), ("library.js", &library)]));
    assert_eq!(kept.matches("'keep'").count(), library.matches("'keep'").count(), "{kept}");
    assert!(!kept.contains("'drop'"), "{kept}");
}

#[test]
fn keeps_only_reachable_declarations() {
    check("a()", "var b='keep',c='drop';function a(){return b}class D{e='drop'}");
    check("a()", "var b='drop';function a(b){return b+'keep'}");
    check("a()", "var{b,c}=f('keep'),a=()=>d(b),d=()=>a('keep')");
    check("a()", "import b from'node:fs';var a='keep',c=b('drop')");
}

#[test]
fn keeps_only_the_members_that_are_read() {
    let inner = "var i={};x(i,{one:()=>b,two:()=>c});var b='keep',c='drop'";
    check("a.one()", &format!("{inner};var a=i"));
    check(
        "a.inner.one",
        &format!("{inner};var a={{}};x(a,{{inner:()=>i,self:()=>a,other:()=>d}});var d='drop'"),
    );
    check("a.self.self.inner.one", &format!("{inner};var a={{}};x(a,{{inner:()=>i,self:()=>a}})"));
}

#[test]
fn keeps_every_member_of_a_namespace_that_escapes() {
    for usage in
        ["f(a)", "a[name]", "var{one}=a", "f({...a})", "f(a.self)", "a.hasOwnProperty('one')"]
    {
        check(
            usage,
            "var a={};x(a,{one:()=>b,two:()=>c,self:()=>a});var b='keep',c='keep',d='drop'",
        );
    }
}

#[test]
fn statements_stay_with_what_they_change() {
    check("a", "var a={},b={};a.c='keep';b.c='drop';for(let k in c)a[k]='keep';if(c)b='drop'");
    check("a", "var a,b;((n)=>{n.c='keep'})(a||={});(function(n){n.c='drop'})(b||(b={}))");
    check(
        "a",
        "var \
         a=[],b=[];a.push('keep');b.push('drop');Object.assign(a,'keep');Object.assign(b,'drop')",
    );
    check("a", "function a(){}var p=a.prototype;p.method='keep'");
    check("a", "var a=()=>d,b=a.c='keep';if(c){var d='keep'}");
}

#[test]
fn statements_that_reach_outside_stay_with_their_module() {
    check("a", "var a,g;(g=globalThis).registry='keep';process.on('keep');x.flag='keep'");
    check("", "var a;process.on('drop')");
}

#[test]
fn aliases_in_a_circle_end() {
    check("a.c", "var a=b.c,b=a.d,e='drop'");
}

#[test]
fn only_needed_dynamic_imports_are_followed() {
    let main = "var a=async()=>{await \
        import('~/parser.js',{with:{type:'wasm'}});f({locateFile})};var \
        b=()=>import('~/provider.js');var c=async()=>{let{Arborist:d}=await \
        import('~/provider.js')}";
    let parser = "var p='~/parser.wasm',u=import.meta.url;export{p as default,u}";
    let kept = sliced(&load(&[
        ("main.js", main),
        ("parser.js", parser),
        ("provider.js", "var p='drop';export{p}"),
    ]));
    for expected in [
        "import(\"./parser.js\")",
        "\"./parser.wasm\"",
        "importMeta.url",
        "Promise.reject",
        "no-downloads",
    ] {
        assert!(kept.contains(expected), "{expected} is not in {kept}");
    }
    assert!(
        !kept.contains("provider") && !kept.contains("'drop'") && !kept.contains("bunfs"),
        "{kept}"
    );
}

#[test]
fn a_replaced_service_no_longer_reaches_inference() {
    let service = |key: &str| {
        format!(
            "var n{key}={{}};x(n{key},{{node:()=>o{key},Service:()=>S{key}}});class S{key} \
             extends s()(\"@opencode/{key}\"){{}}var o{key}=make({{service:S{key},layer:P}});"
        )
    };
    let services = ["Config", "Agent", "Plugin", "EventV2Bridge"].map(service).concat();
    let library = format!(
        "import{{x}}from'~/helper.js';var P=s()(\"@opencode/Provider\");{services}export{{nAgent}}"
    );
    let mut graph = load(&[
        ("main.js", "import{nAgent as a}from'~/library.js';f(a.node)"),
        ("library.js", &library),
    ]);
    assert!(cut::refuse_inference(&sliced(&graph)).unwrap_err().to_string().contains("`Provider`"));
    cut::unbind_replaced_services(&mut graph).unwrap();
    cut::refuse_inference(&sliced(&graph)).unwrap();
    assert!(sliced(&graph).contains("kind:\"unbound\",name:\"@opencode/Agent\""));
}

const PIECES: &str = r#"import{x}from'~/helper.js';import{d}from'~/define.js';
    var a={};x(a,{one:()=>S,Service:()=>S});class S extends s()("@opencode/One"){}
    var b={};x(b,{one:()=>T,two:()=>T,Service:()=>T});class T extends s()("@opencode/OneMore"){}
    var r=d("read",1),other=f("read",1),h=d(ids.ToolID,1),
    w=d("write",1),again=d("write",2);class D{a(){}walk(){}}"#;

#[test]
fn finds_pieces_by_what_survives() {
    let mut graph = load(&[("tools.js", PIECES)]);
    let marks = [
        (Signature::Members(&["one", "two"]), "b"),
        (Signature::Service("@opencode/One"), "a"),
        (Signature::Tool("\"read\""), "r"),
        (Signature::Tool(".ToolID"), "h"),
        (Signature::Code(&["}walk("]), "D"),
        (Signature::ToolInit, "t"),
    ];
    for (signature, name) in marks {
        assert_eq!(find(&graph, "piece", &signature).unwrap().name, name);
    }
    bind(
        &mut graph,
        &[("readTool", Signature::Tool("\"read\"")), ("bashTool", Signature::Tool(".ToolID"))],
    )
    .unwrap();
    graph.add("main.js", &format!("import{{readTool}}from'{UPSTREAM}';readTool()")).unwrap();
    assert!(sliced(&graph).contains("export{r as readTool}") && !sliced(&graph).contains("ToolID"));
}

#[test]
fn names_a_piece_that_is_missing_or_ambiguous() {
    let error = |piece, signature| {
        bind(&mut load(&[("tools.js", PIECES)]), &[(piece, signature)]).unwrap_err().to_string()
    };
    assert_eq!(
        error("editTool", Signature::Tool("\"edit\"")),
        "`editTool` is missing from OpenCode's release"
    );
    assert!(error("Two", Signature::Service("@opencode/Two")).starts_with("`Two` is missing"));
    assert!(
        error("writeTool", Signature::Tool("\"write\"")).starts_with("`writeTool` is ambiguous")
    );
    assert!(error("One", Signature::Members(&["one"])).starts_with("`One` is ambiguous"));
    assert!(
        tools_script(&PackedFiles::new())
            .unwrap_err()
            .to_string()
            .starts_with("the tool registry is missing")
    );
}

#[test]
fn upstream_still_makes_its_folders_but_awaits_nothing() {
    let global = r#"import{x}from'~/helper.js';import f from'fs/promises';
        var a={};x(a,{Path:()=>P,Service:()=>S});
        var P={};await Promise.all([f.mkdir(P.log),f.mkdir(P.tmp)]);
        class S extends s()("@opencode/Global"){}export{a}"#;
    let mut graph =
        load(&[("main.js", "import{a}from'~/global.js';a.Path"), ("global.js", global)]);
    cut::make_folders_at_once(&mut graph).unwrap();
    let kept = sliced(&graph);
    assert!(
        kept.contains("[P.log,P.tmp].forEach(")
            && !kept.contains("await")
            && !kept.contains("promises"),
        "{kept}"
    );
}

#[test]
fn a_cut_that_finds_nothing_fails() {
    let global = r#"import{x}from'~/helper.js';import f from'fs/promises';
        var a={};x(a,{Path:()=>P,Service:()=>S});var P={};await f.makeFolder(P.log);
        class S extends s()("@opencode/Global"){}export{a}"#;
    let mut graph =
        load(&[("main.js", "import{a}from'~/global.js';a.Path"), ("global.js", global)]);
    let unmarked = cut::require_marks(&graph, &PackedFiles::new()).unwrap_err();
    assert!(unmarked.to_string().contains("`locateFile`"));
    assert!(cut::make_folders_at_once(&mut graph).unwrap_err().to_string().contains("`mkdir`"));
    assert!(cut::unbind_replaced_services(&mut graph).is_err());
    assert!(cut::lighten_effect(&mut graph).is_err());
}

#[test]
fn a_checkout_supplies_the_same_pieces_as_the_release() {
    let binding = embedded::LINK.get_file("checkout.js").unwrap().contents_utf8().unwrap();
    let lists = binding.split("export {").skip(1).map(|rest| rest.split_once('}').unwrap().0);
    let supplied =
        lists.flat_map(|list| list.split(',')).filter_map(|name| name.split_whitespace().last());
    assert_eq!(
        supplied.collect::<BTreeSet<_>>(),
        bind::PIECES.iter().map(|(piece, _)| *piece).collect()
    );
}
