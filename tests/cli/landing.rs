//! What goes on a landing page: the headline, the card, an author's names, and a signature.

use serde_json::json;

use crate::given::*;
use crate::support::*;

fn two_engines() -> Sandbox {
    let dir = Fixture::of([case("a", 2.0), case("b", 2.0)]).saved();
    edit_manifest(&dir, |manifest| {
        manifest["arms"][0]["server"] = json!({"engine": "llama.cpp", "version": "b7100", "model": "m.gguf"});
        manifest["arms"][1]["server"] = json!({"engine": "mlx-lm", "version": "0.32", "model": "m.gguf"});
        manifest["host"]["chip"] = "Apple M4".into();
    });
    dir
}

/// A finished run of two scripted servers, with its hashes.
fn sealed(flags: &str) -> Sandbox {
    let (dir, servers) = (Sandbox::new(), [0.02, 0.01].map(|step| Script::default().tokens(10).step(step).start()));
    let arms = format!("--arm {} --arm {}{flags}", servers[0].arm("base"), servers[1].arm("ours"));
    dir.bench(&format!("run {arms} --workload gate --only prose --rounds 3 --warmup 0 --out run")).exits(0);
    dir
}

#[test]
fn sentences_name_engines_and_scripts_keep_the_ids() {
    let dir = two_engines();
    let headline = report(&dir, "headline");
    holds(&headline, &["mlx-lm decodes 2.00× as fast as llama.cpp (95% interval", "Apple M4", "Same text."]);
    let claim = claim(&dir, "decode");
    assert_eq!([&claim["candidate"], &claim["baseline"]], ["ours", "base"]);
    holds(claim["sentence"].as_str().unwrap(), &["mlx-lm decodes faster than llama.cpp"]);
    holds(&report(&dir, "card --name ours=Acme"), &["Acme decodes faster than llama.cpp", "Acme (mlx-lm 0.32)"]);
    holds(&report(&dir, "html"), &[r#"property="og:description" content="mlx-lm decodes 2.00×"#]);

    dir.bench("report run --name our=Acme").exits(2).says("did you mean `ours`?");
    dir.bench("report run --name ours=base").exits(2).says("two arms would be called");
    dir.bench("report run --name ours=Acme -f csv").exits(2).says("does nothing");
}

#[test]
fn a_headline_has_at_most_45_words_and_cannot_hide_a_later_finish() {
    let dir = Fixture { on_battery: true, draft: Some("lookup".into()), ..Fixture::of([case("a", 2.0)]) }.saved();
    edit_records(&dir, |record| {
        if record["arm"] == "ours" {
            let reply = &mut record["reply"];
            let later = |time: &mut serde_json::Value| *time = (time.as_u64().unwrap() + 2_000_000_000).into();
            reply["reads"].as_array_mut().unwrap().iter_mut().for_each(|read| later(&mut read["at_ns"]));
            ["finish_ns", "end_ns"].iter().for_each(|field| later(&mut reply[field]));
        }
    });
    edit_manifest(&dir, |manifest| {
        (manifest["host"]["chip"], manifest["plan"]["max_tokens"]) =
            ("a chip of many names ".repeat(5).into(), 64.into());
    });
    for flags in ["", "--name 'ours=one two three four five six' --name 'base=six five four three two one'"] {
        let headline = report(&dir, &format!("headline {flags}"));
        assert!(headline.split_whitespace().count() <= 45, "{headline}");
        holds(&headline, &["2.00×", "it finishes later (0.3", "more caveats."]);
    }
}

#[test]
fn reports_with_an_authors_words_verify_and_their_words_stay_text() {
    let dir = sealed(",labels.version=2.0");
    let words = "--name 'ours=<b>Acme --> Pro' --title 'Q3 <script>'";
    for output in ["-o page.html", "-f card -o card.svg", "-o card.png", "--chart bars --narrow -o bars.png", "-o a.md"]
    {
        dir.bench(&format!("report run {words} {output}")).exits(0);
        dir.bench(&format!("verify run {}", output.rsplit(' ').next().unwrap())).exits(0);
        dir.bench(&format!("report run {words} {output} --check")).exits(0);
        dir.bench(&format!("report run {output} --check")).exits(1);
    }
    for text in [dir.read("page.html"), dir.read("card.svg")] {
        assert!(text.contains("Acme --&gt; Pro 2.0 (") && !text.contains("<script") && !text.contains("<b>Acme"));
    }

    let mut reader = png::Decoder::new(std::fs::File::open(dir.path("card.png")).unwrap()).read_info().unwrap();
    let mut pixels = vec![0; reader.output_buffer_size()];
    let frame = reader.next_frame(&mut pixels).unwrap();
    assert_eq!((frame.width, frame.height), (1200, 630));
    pixels[1_000_000..1_000_400].fill(128);
    let edited = std::fs::File::create(dir.path("edited.png")).unwrap();
    let encoder = png::Encoder::with_info(edited, reader.info().clone()).unwrap();
    encoder.write_header().unwrap().write_image_data(&pixels).unwrap();
    dir.bench("verify run edited.png").exits(1).prints("its pixels are not");
}

#[test]
fn an_ending_that_bench_cannot_write_is_refused() {
    let dir = two_engines();
    for flags in ["-o x.pdf", "-o x.JPG", "-f html -o x.docx", "-f table -o x.png"] {
        dir.bench(&format!("report run {flags}")).exits(2).says("help:");
        assert!(!dir.path(flags.rsplit(' ').next().unwrap()).exists());
    }
}

#[test]
fn a_signature_is_checked_against_the_signers_that_the_reader_names() {
    let dir = sealed("");
    for name in ["author", "stranger"] {
        dir.shell(&format!("ssh-keygen -q -t ed25519 -N '' -f {name} && echo {name} $(cat {name}.pub) >{name}s"))
            .exits(0);
    }
    dir.bench("verify run --signers authors").exits(1).prints("nobody vouches");
    dir.shell("ssh-keygen -Y sign -f author -n bench run/SHA256SUMS").exits(0);
    dir.bench("verify run").exits(0).prints("give --signers");
    dir.bench("verify run --signers authors").exits(0).prints("author signed it");
    dir.bench("verify run --signers strangers").exits(1).prints("by no key that");
    dir.bench("verify run --signers nobody").exits(2).says("is not a file");

    dir.write("run/SHA256SUMS", dir.read("run/SHA256SUMS").replace("  ", " *"));
    dir.bench("verify run").exits(0);
    dir.bench("verify run --signers authors").exits(1).prints("does not fit");
}
