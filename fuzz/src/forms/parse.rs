//! A second JSON parser, which shares no code with idem or serde_json.

use std::collections::BTreeMap;

use super::tree::Tree;
use crate::limits::MAX_DEPTH;

/// The value of `text`, unless `docs/formats.md` says that it is refused.
pub fn parse(text: &str) -> Option<Tree> {
    let mut parser = Parser(text);
    let tree = parser.value(0)?;
    parser.skip_space();
    parser.0.is_empty().then_some(tree)
}

struct Parser<'a>(&'a str);

impl Parser<'_> {
    fn value(&mut self, depth: usize) -> Option<Tree> {
        if self.token("[") {
            let mut elements = Vec::new();
            self.items("]", depth, |parser| {
                parser.value(depth + 1).map(|element| elements.push(element))
            })?;
            Some(Tree::List(elements))
        } else if self.token("{") {
            let mut members = BTreeMap::new();
            self.items("}", depth, |parser| {
                let name =
                    parser.string().filter(|name| !name.starts_with("$serde_json::private::"))?;
                parser.token(":").then_some(())?;
                members.insert(name, parser.value(depth + 1)?).is_none().then_some(())
            })?;
            Some(Tree::Object(members))
        } else if self.0.starts_with('"') {
            self.string().map(Tree::Text)
        } else {
            let words =
                [("null", Tree::Null), ("true", Tree::Bool(true)), ("false", Tree::Bool(false))];
            let word = words.into_iter().find(|(word, _)| self.take(word));
            word.map(|(_, tree)| tree).or_else(|| self.number())
        }
    }

    fn items(
        &mut self,
        close: &str,
        depth: usize,
        mut item: impl FnMut(&mut Self) -> Option<()>,
    ) -> Option<()> {
        (depth < MAX_DEPTH).then_some(())?;
        if self.token(close) {
            return Some(());
        }
        item(self)?;
        while self.token(",") {
            item(self)?;
        }
        self.token(close).then_some(())
    }

    fn string(&mut self) -> Option<String> {
        self.token("\"").then_some(())?;
        let mut units = Vec::new();
        loop {
            match self.next()? {
                '"' => return String::from_utf16(&units).ok(),
                '\0'..' ' => return None,
                '\\' => units.push(self.escape()?),
                plain => units.extend_from_slice(plain.encode_utf16(&mut [0; 2])),
            }
        }
    }

    fn escape(&mut self) -> Option<u16> {
        match self.next()? {
            'u' => {
                (0..4).try_fold(0, |unit, _| Some(unit << 4 | self.next()?.to_digit(16)? as u16))
            }
            letter => Some(b"\"\\/\x08\x0c\n\r\t"["\"\\/bfnrt".find(letter)?].into()),
        }
    }

    fn number(&mut self) -> Option<Tree> {
        let start = self.0;
        self.take("-");
        if !self.take("0") {
            self.digits()?;
        }
        let after_integer = self.0.len();
        if self.take(".") {
            self.digits()?;
        }
        if self.take("e") || self.take("E") {
            let _sign = self.take("+") || self.take("-");
            self.digits()?;
        }
        match &start[..start.len() - self.0.len()] {
            "-0" => Some(Tree::Integer("0".to_owned())),
            digits if self.0.len() == after_integer => Some(Tree::Integer(digits.to_owned())),
            other => other.parse().ok().filter(|x: &f64| x.is_finite()).map(Tree::Double),
        }
    }

    fn digits(&mut self) -> Option<()> {
        let before = self.0.len();
        self.0 = self.0.trim_start_matches(|c: char| c.is_ascii_digit());
        (self.0.len() < before).then_some(())
    }

    fn token(&mut self, token: &str) -> bool {
        self.skip_space();
        self.take(token)
    }

    fn skip_space(&mut self) {
        self.0 = self.0.trim_start_matches([' ', '\t', '\r', '\n']);
    }

    fn take(&mut self, start: &str) -> bool {
        self.0.strip_prefix(start).map(|rest| self.0 = rest).is_some()
    }

    fn next(&mut self) -> Option<char> {
        let mut chars = self.0.chars();
        let next = chars.next();
        self.0 = chars.as_str();
        next
    }
}
