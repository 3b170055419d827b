//! From the TOML files to validated settings. It knows no protocol: connectors read their own tables.
//!
//! Settings compare by value, so a reload can tell which links changed. Secrets and certificates
//! stay in their files: links read them at each connect.

pub mod agent;
pub mod board;
mod context;
pub mod files;
mod settings;
mod vars;

use std::collections::HashSet;
use std::path::Path;

use ring::digest;
use weir_engine::config::document;
use weir_engine::config::item::{Item, Parsed, Section, Written};
use weir_engine::diagnostic::{Diagnostic, SourceText};
use weir_engine::nodes;
use weir_engine::plan::spec::Spec;

pub use self::agent::{Agent, locate};
pub use self::context::Context;
pub use self::files::Files;
pub use self::settings::{Dynamic, Settings};
use self::vars::Variables;

/// What a config says, apart from how its sources and sinks are reached.
pub struct Config {
    pub agent: Agent,
    pub spec: Spec,
    /// What is allowed but probably not meant.
    pub warnings: Vec<Diagnostic>,
    /// The size of its TOML files, without their line ends and with their placeholders filled in.
    pub text_bytes: usize,
    /// The size of its maps, lists and tables' files.
    pub sheet_bytes: usize,
    /// Of its files without their secrets, in hex.
    pub hash: String,
}

/// The TOML of a config's files as one tree, with its placeholders filled in. Its keys have not been
/// looked at yet.
pub struct Tree {
    root: Item,
    files: Files,
    variables: Variables,
    measure: Measure,
}

/// The size and the hash of the files that have been parsed.
struct Measure {
    text_bytes: usize,
    hash: digest::Context,
}

impl Measure {
    fn parse(&mut self, source: SourceText) -> Parsed<Item> {
        self.text_bytes += source.text.lines().map(str::len).sum::<usize>();
        let root = document::parse(source)?;
        // Its secrets are starred out, and their length must not show either.
        let mut shown = root.place.source.text.clone().into_bytes();
        shown.dedup_by(|next, last| *next == b'*' && *last == b'*');
        self.hash.update(&shown);
        Ok(root)
    }
}

impl Tree {
    /// Reads the file at `path`, and `conf.d/*.toml` and `vars.toml` beside it.
    pub fn load(path: &Path) -> Parsed<Tree> {
        Tree::of(Files::read(path)?)
    }

    pub fn of(files: Files) -> Parsed<Tree> {
        let mut measure = Measure { text_bytes: 0, hash: digest::Context::new(&digest::SHA256) };
        let mut root = measure.parse(files.tables[0].clone())?;
        for source in &files.tables[1..] {
            document::merge(&mut root, measure.parse(source.clone())?)?;
        }
        let overrides = files.overrides.clone().map(|source| measure.parse(source)).transpose()?;
        let id = entry(&root, "agent").and_then(|agent| entry(agent, "id")).cloned();
        let mut variables = Variables::new(id, overrides.as_ref().map_or(Ok(&[][..]), Item::entries)?)?;
        variables.add_defaults(&take_defaults(&mut root)?)?;
        variables.fill_in(&mut root)?;
        Ok(Tree { root, files, variables, measure })
    }

    /// A config that is one text, whose relative paths start at `folder`.
    #[cfg(any(test, fuzzing))]
    pub fn parse(text: &str, folder: &Path) -> Parsed<Tree> {
        let tables = vec![SourceText { name: "weir.toml".into(), text: text.into() }];
        Tree::of(Files { path: folder.join("weir.toml"), tables, ..Files::default() })
    }

    /// `read_links` reads the sources, the sinks and `link_tables`, and adds the first two to the spec.
    pub fn read<T>(
        self,
        link_tables: &[&'static str],
        read_links: impl FnOnce(&Section, &mut Context, &mut Spec) -> Parsed<T>,
    ) -> Parsed<(Config, T)> {
        let Tree { root, files, mut variables, mut measure } = self;
        let node_tables: Vec<_> = nodes::KINDS.iter().map(|kind| kind.table).collect();
        let no_agent = Item {
            key: "agent".into(),
            value: Written::Table(Vec::new()),
            key_place: root.place.clone(),
            place: root.place.clone(),
        };
        let root = root.section(&[&["agent", "vars"], link_tables, &["source", "sink"], &node_tables])?;
        let agent = agent::read(root.get("agent").unwrap_or(&no_agent), folder_of(&files.path))?;
        let mut context = Context { agent, warnings: Vec::new(), files };
        let nodes = nodes::read(&root, &mut context)?;
        let mut spec = Spec { variables: variables.values()?, nodes, ..Spec::default() };
        let links = read_links(&root, &mut context, &mut spec)?;
        let Context { agent, warnings, files } = context;
        let mut warnings = [files.warnings.clone(), warnings].concat();
        // Sources may share a map.
        let mut seen = HashSet::new();
        warnings.retain(|warning| seen.insert(warning.summary()));
        for sheet in files.sheets.values() {
            measure.hash.update(sheet.text.as_bytes());
        }
        let config = Config {
            agent,
            spec,
            warnings,
            text_bytes: measure.text_bytes + variables.added_bytes,
            sheet_bytes: files.sheets.values().map(|sheet| sheet.text.len()).sum(),
            hash: hex::encode(&measure.hash.finish().as_ref()[..8]),
        };
        Ok((config, links))
    }
}

fn entry<'a>(table: &'a Item, key: &str) -> Option<&'a Item> {
    table.entries().ok()?.iter().find(|entry| entry.key == key)
}

/// Takes `[vars]` out of a config, and gives its keys.
fn take_defaults(root: &mut Item) -> Parsed<Vec<Item>> {
    let Written::Table(tables) = &mut root.value else { return Ok(Vec::new()) };
    let Some(at) = tables.iter().position(|table| table.key == "vars") else { return Ok(Vec::new()) };
    Ok(tables.remove(at).entries()?.into())
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new(""))
}

/// The tables `[kind.NAME]`.
pub fn named<'a>(root: &Section<'a>, kind: &str) -> Parsed<&'a [Item]> {
    root.or(kind, &[][..], Item::named)
}

/// What a table's `type` stands for. It is read first, since it decides which keys are known.
pub fn type_of<T: Clone>(item: &Item, types: &[(&str, T)]) -> Parsed<T> {
    match item.entries()?.iter().find(|entry| entry.key == "type") {
        Some(entry) => entry.choice(types),
        None => {
            let names: Vec<&str> = types.iter().map(|(name, _)| *name).collect();
            Err(item
                .key_place
                .error(format!("`{}` has no `type`", item.key))
                .help(format!("the types are {}", names.join(", "))))
        }
    }
}
