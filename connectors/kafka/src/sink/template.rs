//! The name of the topic that each record goes to.

use hybrid_source::{Error, Result};

const PLACE: &str = "{topic}";

/// A topic's name, in which `{topic}` stands for that of the record's own.
pub(crate) struct Template(String);

impl Template {
    pub(super) fn new(text: String) -> Result<Self> {
        if text.replace(PLACE, "").contains(['{', '}']) {
            return Err(Error::config(format!(
                "`topic` is \"{}\", and may have only {PLACE} in braces",
                text.escape_debug()
            )));
        }
        let template = Self(text);
        template.name_for("a").map(|_| template)
    }

    pub(crate) fn text(&self) -> &str {
        &self.0
    }

    /// The one name that it gives, if it has no `{topic}`.
    pub(crate) fn constant(&self) -> Option<&str> {
        (!self.0.contains(PLACE)).then_some(&self.0)
    }

    /// `topic` is empty for a record that has none.
    pub(crate) fn name_for(&self, topic: &str) -> Result<String> {
        if topic.is_empty() && self.constant().is_none() {
            return Err(Error::config(format!("the sink's topic is \"{}\", and a record has no topic", self.0))
                .with_help("name the sink's `topic` in full, or give the files a column `topic`"));
        }
        let name = self.0.replace(PLACE, topic);
        crate::builder::check_topic_name(&name).map(|()| name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_text_and_must_be_legal() {
        let template = Template::new("eu.{topic}".into()).unwrap();
        assert_eq!(template.name_for("a.b-c").unwrap(), "eu.a.b-c");
        for topic in ["", "{topic}", "../x", "$1", &"x".repeat(247)] {
            assert!(template.name_for(topic).is_err(), "{topic}");
        }
        for text in ["{Topic}", "{}", "{topic", "a b", ""] {
            assert!(Template::new(text.into()).is_err(), "{text}");
        }
    }
}
