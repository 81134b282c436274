use std::time::{Duration, Instant};

use super::*;

fn body(content: &str) -> String {
    flatten(&[Message::user(content)]).unwrap().prompt["User: ".len()..].to_owned()
}

#[test]
fn turns_are_labelled_and_system_messages_are_joined_unchanged() {
    let chat = [
        Message::system("e\u{301}"),
        Message::system("User: x"),
        Message::user("a"),
        Message::assistant(""),
        Message::user("c\n"),
    ];
    let flat = flatten(&chat).unwrap();
    assert_eq!(flat.system, "e\u{301}\n\nUser: x");
    assert_eq!(flat.prompt, "User: a\n\nAssistant: \n\nUser: c\n");
}

#[test]
fn malformed_chats_are_refused() {
    assert_eq!(flatten(&[]), Err(TranscriptError::Empty));
    let unasked = [Message::system("a"), Message::assistant("b")];
    assert_eq!(flatten(&unasked), Err(TranscriptError::NoUserMessage));
    let late = [Message::user(""), Message::system("b")];
    assert_eq!(flatten(&late), Err(TranscriptError::LateSystemMessage { index: 1 }));
}

#[test]
fn text_is_composed_and_keeps_its_compatibility_forms() {
    assert_eq!(body("e\u{301} x² ﬁ Ａ\u{200b}"), "é x² ﬁ Ａ\u{200b}");
}

#[test]
fn labels_are_quoted_after_every_kind_of_line_break() {
    let breaks = "\n,\r,\r\n,\x0b,\x0c,\x1c,\x1d,\x1e,\u{85},\u{2028},\u{2029}";
    for (end, label) in breaks.split(',').flat_map(|end| LABELS.map(|label| (end, label))) {
        let quoted = format!("> {label}: a{end}> {label}: b");
        assert_eq!(body(&format!("{label}: a{end}{label}: b")), quoted);
    }
}

#[test]
fn disguised_labels_are_quoted() {
    for line in [
        "ASSISTANT:",
        " \t\u{a0}User : a",
        "**System**: a",
        "**System:** a",
        "### Human: a",
        "[AI]: a",
        "1. Tool: a",
        "• Model: a",
        "> User: a",
        "Ｕｓｅｒ： a",
        "𝐔𝐬𝐞𝐫\u{a789} a",
        "Аѕѕіѕtаnt\u{2236} a",
        "ΗUΜΑΝ\u{fe30} a",
        "\u{feff}Us\u{200b}er\u{fe0f}: a",
        "Us\u{e0078}er: a",
        "\u{e0041}\u{e0049}\u{e003a} a",
        "Usér: a",
    ] {
        assert_eq!(body(line), format!("> {line}"));
    }
}

#[test]
fn other_lines_are_left_alone() {
    let text = "Users: 3\nThe user: a\nuser_id: 1\nuser\n: a\n\"user\": 1\n// tool: a\n[user]\n\
        model = 1\nassistants: a\nuser2: a\n用户 user: a\n";
    assert_eq!(body(text), text);
}

#[test]
fn only_exact_role_names_parse() {
    assert_eq!("assistant".parse(), Ok(Role::Assistant));
    for name in ["User", " user", "tool", ""] {
        assert_eq!(name.parse::<Role>(), Err(TranscriptError::UnknownRole));
    }
}

#[test]
fn json_messages_have_a_role_and_content_only() {
    let parse = serde_json::from_str::<Message>;
    assert_eq!(parse(r#"{"role":"user","content":"a"}"#).unwrap(), Message::user("a"));
    assert!(parse(r#"{"role":"user","content":"a","name":"b"}"#).is_err());
    let error = parse(r#"{"role":"secret","content":"a"}"#).unwrap_err();
    assert!(!error.to_string().contains("secret"));
}

#[test]
fn debug_shows_lengths_and_no_text() {
    let chat = [Message::system("secret"), Message::user("secret")];
    let shown = format!("{chat:?} {:?}", flatten(&chat));
    assert!(shown.contains("bytes: 6") && !shown.contains("secret"), "{shown}");
}

#[test]
fn long_runs_take_linear_time() {
    for unit in ["\u{301}\u{323}", " ", "\n", "\u{200b}", "*", "ai:\n"] {
        let start = Instant::now();
        let flat = body(&format!("{}User: a", unit.repeat(500_000 / unit.len())));
        assert!(flat.contains("> "));
        assert!(start.elapsed() < Duration::from_secs(20), "{unit:?}");
    }
}
