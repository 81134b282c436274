//! List prices, for a cost that the CLI does not report.

use std::collections::BTreeMap;

use crate::settings::Price;

impl Price {
    pub fn of(self, input_tokens: u64, output_tokens: u64) -> f64 {
        (self.input * input_tokens as f64 + self.output * output_tokens as f64) / 1e6
    }
}

/// The user's own price, or else the shipped one. A snapshot costs what its undated name does.
pub fn find(model: &str, own: &BTreeMap<String, Price>) -> Option<Price> {
    let shipped: BTreeMap<&str, Price> =
        serde_json::from_str(include_str!("../../adapters/prices.json")).expect("it is tested");
    let is_date = |end: &str| end.bytes().all(|byte| byte == b'-' || byte.is_ascii_digit());
    let undated = model.rsplit_once("-20").filter(|(_, end)| end.len() >= 6 && is_date(end));
    let mut names = [model].into_iter().chain(undated.map(|(name, _)| name));
    names
        .clone()
        .find_map(|name| own.get(name))
        .or_else(|| names.find_map(|name| shipped.get(name)))
        .copied()
}
