//! The import rules of docs/architecture.md.

use std::path::Path;

/// Each file under src/ by its path from there, without its comments and its unit tests.
fn sources() -> Vec<(String, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let files = walkdir::WalkDir::new(&root).into_iter().map(Result::unwrap);
    let read = |file: walkdir::DirEntry| {
        let text = std::fs::read_to_string(file.path()).unwrap();
        let lines = text.lines().take_while(|line| *line != "#[cfg(test)]");
        let code: Vec<&str> = lines.filter(|line| !line.trim_start().starts_with("//")).collect();
        (file.path().strip_prefix(&root).unwrap().to_str().unwrap().to_owned(), code.join("\n"))
    };
    files.filter(|file| file.file_type().is_file() && file.file_name() != "tests.rs").map(read).collect()
}

/// The files that hold the word as the start of a path or a name.
fn users(word: &str) -> Vec<String> {
    let uses = |code: &str| {
        code.match_indices(word)
            .any(|(at, _)| !code[..at].ends_with(|c: char| c.is_alphanumeric() || c == '_'))
    };
    sources().into_iter().filter(|(_, code)| uses(code)).map(|(path, _)| path).collect()
}

#[track_caller]
fn assert_unused(word: &str, within: &[&str]) {
    let culprits: Vec<_> =
        users(word).into_iter().filter(|path| within.iter().any(|part| path.starts_with(part))).collect();
    assert!(culprits.is_empty(), "`{word}` is used in {culprits:?}");
}

#[test]
fn the_engine_has_no_io_clock_or_randomness_of_its_own() {
    let forbidden = "std::fs std::io std::net std::os std::env std::process std::thread Instant SystemTime \
        Timestamp::now getrandom rand:: HashMap HashSet tokio actix rustix libc tracing println eprintln";
    for word in forbidden.split_whitespace() {
        assert_unused(word, &["engine/", "model/"]);
    }
}

#[test]
fn each_crate_that_needs_care_has_one_user() {
    let owners = [
        ("sled::", "store/"),
        ("quinn", "link/"),
        ("rustls", "link/"),
        ("actix", "actors/"),
        ("openraft::", "site/"),
    ];
    for (word, owner) in owners {
        let users = users(word);
        assert!(!users.is_empty() && users.iter().all(|path| path.starts_with(owner)), "{word}: {users:?}");
    }
}

#[test]
fn each_part_knows_only_the_parts_below_it() {
    let may_use = [
        ("model", ""),
        ("engine", "model"),
        ("manifest", "model"),
        ("store", "model"),
        ("link", "model"),
        ("runner", "model"),
        ("site", "model engine"),
        ("home", "model store runner"),
        ("admin", "model engine runner"),
        ("web", "model engine link runner home admin"),
        ("actors", "model engine store link site runner home admin web"),
        ("cli", "model engine manifest store runner home admin actors"),
    ];
    for (part, allowed) in may_use {
        for (other, _) in may_use.iter().filter(|(other, _)| *other != part && !allowed.contains(other)) {
            assert_unused(&format!("crate::{other}"), &[&format!("{part}/")]);
        }
    }
}
