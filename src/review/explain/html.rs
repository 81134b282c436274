//! An explanation as one page that loads nothing and runs nothing.

use std::fmt::Write;

use super::{Explanation, REACH, REFUSED, UNENFORCED, WRITE};
use crate::text::inert;

impl Explanation {
    pub fn html(&self) -> String {
        let (name, description) =
            (escaped(&self.policy), escaped(self.description.as_deref().unwrap_or("")));
        let mut body = format!(
            "<h1>{name}</h1>\n<p>{description}</p>\n<p class=faint>What a command may do under this safe-cli policy, with Landlock ABI {}. All else is denied. Entries of built-in policies are faint.</p>\n",
            self.landlock_abi
        );
        for section in &self.sections {
            let class = if [REFUSED, WRITE, REACH, UNENFORCED].contains(&section.title) {
                "weighty"
            } else {
                "plain"
            };
            let _ = writeln!(body, "<section class={class}>\n<h2>{}</h2>\n<table>", section.title);
            let (theirs, built_in): (Vec<_>, Vec<_>) =
                section.rows.iter().partition(|row| !row.source.is_built_in);
            for row in theirs.into_iter().chain(built_in) {
                let [what, why, place] =
                    [Some(row.what.clone()), row.source.why.clone(), row.source.place()]
                        .map(|cell| escaped(&cell.unwrap_or_default()));
                let class = if row.source.is_built_in { "faint" } else { "plain" };
                let _ =
                    writeln!(body, "<tr class={class}><th scope=row>{what}<td>{why}<td>{place}");
            }
            body += "</table>\n</section>\n";
        }
        format!(
            include_str!("page.html"),
            title = name,
            style = include_str!("page.css"),
            body = body
        )
    }
}

fn escaped(text: &str) -> String {
    inert(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}
