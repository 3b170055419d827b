//! Hiding what a server quotes of our secrets, while the rest of its error stays readable.

use percent_encoding::percent_decode_str;

const HIDDEN: &str = "***";
/// A secret shorter than this is hidden only where it stands alone, since it is also part of words.
const UNMISTAKABLE_BYTES: usize = 8;
/// Parts of the names of headers and parameters that carry a secret.
const SECRET_NAMES: &[&str] =
    &["auth", "cookie", "credential", "key", "pass", "pw", "secret", "sig", "token"];
/// Headers and parameters that say what and where, however their values look.
const PLAIN_NAMES: &[&str] =
    &["accept", "api-version", "bucket", "content-type", "db", "host", "org", "rp", "user-agent"];

/// The secrets in one request.
#[derive(Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    pub fn add(&mut self, secret: &str) {
        let decoded = percent_decode_str(secret).decode_utf8_lossy();
        for form in [secret, &decoded] {
            // A JSON reply may escape it.
            let quoted = serde_json::Value::from(form).to_string();
            let escaped = &quoted[1..quoted.len() - 1];
            self.0.extend([form.into(), escaped.into(), escaped.replace('/', "\\/")]);
        }
    }

    /// `is_private` says that it is a secret whatever it looks like.
    pub fn add_header(&mut self, name: &str, value: &str, is_private: bool) {
        // In `Bearer abc`, the first word is the scheme.
        let credentials = match value.split_once(' ') {
            Some((_, rest)) if name.to_lowercase().ends_with("authorization") => rest,
            _ => value,
        };
        if is_private || is_secret(name, credentials) {
            self.add(credentials);
            for part in
                credentials.split([' ', ',', ';', ':', '=', '"']).filter(|part| looks_like_token(part))
            {
                self.add(part);
            }
        }
    }

    pub fn add_url(&mut self, path: &str, query: &str) {
        for segment in path.split('/').filter(|segment| looks_like_token(segment)) {
            self.add(segment);
        }
        for parameter in query.split('&') {
            let (name, value) = parameter.split_once('=').unwrap_or(("", parameter));
            if is_secret(name, value) {
                self.add(value);
            }
        }
    }

    pub fn hide_in(mut self, text: &str) -> String {
        // One secret may hold another.
        self.0.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        let mut text = text.to_owned();
        for secret in self.0.iter().filter(|secret| !secret.is_empty()) {
            text = hide(&text, secret);
        }
        text
    }
}

fn is_secret(name: &str, value: &str) -> bool {
    let name = name.to_lowercase();
    // `p` is the password in InfluxDB 1.
    if name == "p" || SECRET_NAMES.iter().any(|part| name.contains(part)) {
        return true;
    }
    !PLAIN_NAMES.contains(&name.as_str()) && looks_like_token(value)
}

/// Neither short, as `v2` is, nor made of words, as `write` and `Plant-data` are.
fn looks_like_token(text: &str) -> bool {
    let is_word = |word: &str| {
        let rest = word.strip_prefix(char::is_uppercase).unwrap_or(word);
        word.len() < 16 && rest.chars().all(char::is_lowercase)
    };
    text.len() >= 6 && !text.split(['-', '_', '.', ' ']).all(is_word)
}

fn hide(text: &str, secret: &str) -> String {
    let mut result = String::new();
    let mut copied = 0;
    for (start, _) in text.match_indices(secret) {
        let end = start + secret.len();
        let is_in_word =
            text[..start].ends_with(char::is_alphanumeric) || text[end..].starts_with(char::is_alphanumeric);
        if secret.len() >= UNMISTAKABLE_BYTES || !is_in_word {
            result += &text[copied..start];
            result += HIDDEN;
            copied = end;
        }
    }
    result + &text[copied..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_hidden_and_plain_words_are_not() {
        let mut secrets = Secrets::default();
        secrets.add("art");
        secrets.add_url("/api/v1/A1b2C3d4/write", "db=plant_2024&format=json&p=letmein&code=a%2Fb%2B9Zz");
        secrets.add_header("Authorization", "Token opensesame", false);
        secrets.add_header("Content-Type", "application/json", false);
        secrets.add_header("X-Site", "north", false);
        secrets.add_header("X-Other", "south", true);
        let plain = "partial write to plant_2024 north: invalid json, not application/json; Token";
        let reply = format!(r"{plain} opensesame art A1b2C3d4 letmein a/b+9Zz a\/b+9Zz a%2Fb%2B9Zz south");
        assert_eq!(secrets.hide_in(&reply), format!("{plain}{}", " ***".repeat(8)));
    }
}
