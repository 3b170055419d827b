//! From the TOML files to validated settings. It knows no protocol: connectors read their own tables.
//!
//! Settings compare by value, so a reload can tell which links changed. Secrets and certificates
//! stay in their files: links read them at each connect.

pub mod agent;
pub mod board;
mod context;
pub mod cost;
pub mod files;
pub mod overlay;
pub mod remote;
mod settings;
mod vars;

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use ring::digest;
use weir_engine::config::document;
use weir_engine::config::item::{Item, Parsed, Section, Written};
use weir_engine::diagnostic::{Diagnostic, Place, SourceText};
use weir_engine::nodes;
use weir_engine::plan::spec::Spec;

pub use self::agent::{Agent, locate};
pub use self::context::Context;
use self::cost::Cost;
pub use self::files::Files;
use self::overlay::Overlay;
use self::remote::Remote;
pub use self::settings::{Dynamic, Settings};
pub use self::vars::UNDEFINED_VARIABLE;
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
    /// The memory that reading it takes on a gateway with `[remote]`, as an estimate.
    pub reading_bytes: u64,
    /// Of its files without their secrets, in hex.
    pub hash: String,
    pub remote: Option<Remote>,
    /// The version of the bundle that is a part of it.
    pub bundle_version: Option<u64>,
    /// For adding a bundle to it. They are kept only if it has `[remote]` and no bundle yet.
    pub files: Option<Files>,
    /// The variables that its placeholders name.
    pub used_variables: BTreeSet<String>,
    /// The connectors that it uses, and `tls`. The code of the others is no part of its memory ceiling.
    pub features: BTreeSet<&'static str>,
}

/// The TOML of a config's files as one tree, with its placeholders filled in. Its keys have not been
/// looked at yet.
pub struct Tree {
    root: Item,
    files: Files,
    variables: Variables,
    measure: Measure,
    overlay: Option<Overlay>,
}

/// The size and the hash of the files that have been parsed.
struct Measure {
    text_bytes: usize,
    hash: digest::Context,
    cost: Cost,
}

impl Measure {
    fn parse(&mut self, source: SourceText) -> Parsed<Item> {
        self.text_bytes += source.text.lines().map(str::len).sum::<usize>();
        self.cost.add_toml(&source)?;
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
        let mut measure =
            Measure { text_bytes: 0, hash: digest::Context::new(&digest::SHA256), cost: Cost::default() };
        let mut root = measure.parse(files.tables[0].clone())?;
        for source in &files.tables[1..] {
            document::merge(&mut root, measure.parse(source.clone())?)?;
        }
        let overrides = files.overrides.clone().map(|source| measure.parse(source)).transpose()?;
        let id = entry(&root, "agent").and_then(|agent| entry(agent, "id")).cloned();
        let mut variables = Variables::new(id, overrides.as_ref().map_or(Ok(&[][..]), Item::entries)?)?;
        variables.add_defaults(&take_defaults(&mut root)?)?;
        variables.fill_in(&mut root)?;
        Ok(Tree { root, files, variables, measure, overlay: None })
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
        let Tree { root, files, mut variables, measure, overlay } = self;
        let Measure { text_bytes, mut hash, cost } = measure;
        let node_tables: Vec<_> = nodes::KINDS.iter().map(|kind| kind.table).collect();
        let no_agent = empty_table("agent", &root.place);
        let root =
            root.section(&[&["agent", "vars", "remote"], link_tables, &["source", "sink"], &node_tables])?;
        let agent = agent::read(root.get("agent").unwrap_or(&no_agent), folder_of(&files.path))?;
        let mut context = Context { files, overlay, cost, ..Context::new(agent) };
        context.remote = root.optional("remote", |item| remote::read(item, &mut context))?;
        let nodes = nodes::read(&root, &mut context)?;
        let mut spec = Spec { variables: variables.values()?, nodes, ..Spec::default() };
        let links = read_links(&root, &mut context, &mut spec)?;
        spec.max_plan_bytes = context.cost.left_bytes();
        let Context { agent, remote, warnings, features, files, overlay, cost } = context;
        let mut warnings = [files.warnings.clone(), warnings].concat();
        // Sources may share a map.
        let mut seen = HashSet::new();
        warnings.retain(|warning| seen.insert(warning.summary()));
        for sheet in files.sheets.values() {
            hash.update(sheet.text.as_bytes());
        }
        let config = Config {
            agent,
            spec,
            warnings,
            reading_bytes: cost.bytes,
            text_bytes: text_bytes + variables.added_bytes,
            sheet_bytes: files.sheets.values().map(|sheet| sheet.text.len()).sum(),
            hash: hex::encode(&hash.finish().as_ref()[..8]),
            bundle_version: overlay.as_ref().map(|overlay| overlay.bundle.version),
            files: (remote.is_some() && overlay.is_none()).then_some(files),
            remote,
            used_variables: variables.used,
            features,
        };
        Ok((config, links))
    }
}

fn empty_table(key: &str, place: &Place) -> Item {
    Item {
        key: key.into(),
        value: Written::Table(Vec::new()),
        key_place: place.clone(),
        place: place.clone(),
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
