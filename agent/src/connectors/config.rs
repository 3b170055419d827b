//! `[sink.*]`.

use std::path::PathBuf;
use std::time::Duration;

use weir_engine::config::item::{Item, Parsed, Section};
use weir_engine::diagnostic::Located;
use weir_engine::units::{KIB, MIB};

use super::mqtt::config::{Broker, Input};
use super::mqtt::topic::Template;
use crate::config::Context;
use crate::link::peer::{self, Host, LOGIN_KEYS, Login, RATE_KEYS, Rate, Secret, TLS_KEYS, Tls};

pub const COMMON_KEYS: &[&str] = &["type", "from", "max_delay"];
pub const ENCODING_KEYS: &[&str] = &["format", "batch", "max_message", "tags", "integers"];
const HTTP_KEYS: &[&str] = &["url", "headers", "header_files", "gzip", "timeout"];

type Reader = fn(&Section, &[Broker], &mut Context) -> Parsed<Target>;
type Keys = &'static [&'static [&'static str]];

pub const TYPES: &[(&str, (Keys, Reader))] = &[
    ("mqtt", (&[COMMON_KEYS, ENCODING_KEYS, &["broker", "topic", "qos", "retain"]], read_mqtt)),
    ("http", (&[COMMON_KEYS, ENCODING_KEYS, HTTP_KEYS, TLS_KEYS, LOGIN_KEYS, RATE_KEYS], read_http)),
    ("file", (&[COMMON_KEYS, ENCODING_KEYS, &["path", "max_size", "keep"]], read_file)),
    ("history", (&[COMMON_KEYS, &["partition", "keep", "max_size"]], read_history)),
];

/// Which streams it reads is in the config's `spec`.
#[derive(Clone, Debug, PartialEq)]
pub struct Sink {
    pub name: String,
    /// How long one of its rows may wait for a commit.
    pub max_delay: Duration,
    pub target: Target,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    Mqtt(Box<MqttTarget>),
    Http(Box<HttpTarget>),
    File(FileTarget),
    History(HistoryTarget),
}

#[derive(Clone, Debug, PartialEq)]
pub struct MqttTarget {
    pub broker: Broker,
    pub topic: Template,
    pub qos: u8,
    pub retain: bool,
    pub encoding: Encoding,
}

#[derive(Clone, Debug, PartialEq)]
pub struct HttpTarget {
    pub host: Host,
    /// With its query. Either may hold a token.
    pub path: Secret,
    pub tls: Option<Tls>,
    pub login: Option<Login>,
    pub headers: Vec<(String, Secret)>,
    pub gzip: bool,
    pub timeout: Duration,
    pub rate: Rate,
    pub encoding: Encoding,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FileTarget {
    /// `None` is standard output.
    pub path: Option<PathBuf>,
    /// The size at which the file is rotated.
    pub max_bytes: u64,
    /// How many rotated files stay.
    pub keep: u32,
    pub encoding: Encoding,
}

#[derive(Clone, Debug, PartialEq)]
pub struct HistoryTarget {
    pub partition: Duration,
    /// How many partitions of each stream stay, the open one included.
    pub keep: u32,
    pub max_bytes: u64,
}

/// How rows become messages.
#[derive(Clone, Debug, PartialEq)]
pub struct Encoding {
    pub format: Format,
    /// The most rows in a message. Where it is set, JSON formats send arrays.
    pub batch: Option<usize>,
    pub max_message_bytes: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Format {
    Json,
    Flat,
    Thingsboard,
    Postcard,
    /// With the columns that are tags, and those that are integer fields.
    Influx {
        tags: Vec<String>,
        integers: Vec<String>,
    },
}

impl Target {
    pub fn mqtt(&self) -> Option<&MqttTarget> {
        if let Target::Mqtt(target) = self { Some(target) } else { None }
    }
}

/// Returns the sink and what it reads. `brokers` are the output connections.
pub fn read(item: &Item, brokers: &[Broker], context: &mut Context) -> Parsed<(Sink, Vec<Located<String>>)> {
    let (keys, read_target) = crate::config::type_of(item, TYPES)?;
    let section = item.section(keys)?;
    let from = section.need("from")?.nonempty_list(Item::located)?;
    let sink = Sink {
        name: item.name()?,
        max_delay: section.or("max_delay", context.agent.commit_interval, Item::duration)?,
        target: read_target(&section, brokers, context)?,
    };
    Ok((sink, from))
}

fn read_mqtt(section: &Section, brokers: &[Broker], context: &mut Context) -> Parsed<Target> {
    let broker = section.need("broker")?.reference(brokers.iter().map(|broker| broker.name.as_str()))?;
    let gateway = &context.agent.id;
    Ok(Target::Mqtt(Box::new(MqttTarget {
        broker: brokers[broker].clone(),
        topic: section.or("topic", Template::standard(gateway), |item| Template::read(item, gateway))?,
        qos: section.or("qos", 1, super::mqtt::config::read_qos)?,
        retain: section.or("retain", false, Item::flag)?,
        // Below the 128 KB of the strictest cloud broker.
        encoding: read_encoding(section, 120 * KIB)?,
    })))
}

fn read_http(section: &Section, _: &[Broker], context: &mut Context) -> Parsed<Target> {
    let url = section.need("url")?;
    let (is_tls, _) = peer::split_scheme(url, &[("http", false), ("https", true)])?;
    let (host, path) = peer::read_host_and_path(url, if is_tls { 443 } else { 80 })?;
    let mut headers = Vec::new();
    for header in section.or("headers", &[][..], Item::entries)? {
        let value = header.text()?;
        if value.contains(char::is_control) {
            return Err(header.wrong("on one line"));
        }
        headers.push((read_header_name(header)?, Secret::Written(value)));
    }
    for header in section.or("header_files", &[][..], Item::entries)? {
        headers.push((read_header_name(header)?, Secret::InFile(peer::read_private_path(header, context)?)));
    }
    Ok(Target::Http(Box::new(HttpTarget {
        host,
        path: Secret::Written(path),
        tls: peer::read_tls(section, is_tls, context)?,
        login: peer::read_login(section, context)?,
        headers,
        gzip: section.or("gzip", false, Item::flag)?,
        timeout: section.or("timeout", Duration::from_secs(30), Item::period)?,
        rate: peer::read_rate(section)?,
        encoding: read_encoding(section, 256 * KIB)?,
    })))
}

fn read_header_name(header: &Item) -> Parsed<String> {
    let name = &header.key;
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)) {
        return Err(header.key_place.error("a header's name has only letters, digits, `-`, `_` and `.`"));
    }
    match name.to_lowercase().as_str() {
        "content-length" | "content-encoding" | "transfer-encoding" => {
            Err(header.key_place.error(format!("weir sets `{name}` itself")))
        }
        _ => Ok(name.clone()),
    }
}

fn read_file(section: &Section, _: &[Broker], context: &mut Context) -> Parsed<Target> {
    let path = section.need("path")?;
    let path = match path.word() {
        "-" => section.refuse(&["max_size", "keep"], "does not apply to standard output").map(|()| None)?,
        _ => Some(path.path(context.folder)?),
    };
    Ok(Target::File(FileTarget {
        path,
        max_bytes: section.or("max_size", 64 * MIB, |item| item.size(KIB..=u64::MAX))?,
        keep: section.or("keep", 4, |item| item.integer(0..=1000))?,
        encoding: read_encoding(section, 320 * KIB)?,
    }))
}

fn read_history(section: &Section, _: &[Broker], _: &mut Context) -> Parsed<Target> {
    Ok(Target::History(HistoryTarget {
        partition: section.or("partition", Duration::from_secs(86_400), Item::period)?,
        keep: section.or("keep", 7, |item| item.integer(1..=100_000))?,
        max_bytes: section.or("max_size", 256 * MIB, |item| item.size(64 * KIB..=u64::MAX))?,
    }))
}

fn read_encoding(section: &Section, default_max_bytes: u64) -> Parsed<Encoding> {
    let columns = |key| section.or(key, Vec::new(), |item| item.list(Item::nonempty_text));
    let formats = [
        ("json", Format::Json),
        ("flat", Format::Flat),
        ("thingsboard", Format::Thingsboard),
        ("postcard", Format::Postcard),
        ("influx", Format::Influx { tags: columns("tags")?, integers: columns("integers")? }),
    ];
    let format = section.or("format", Format::Json, |item| item.choice(&formats))?;
    if !matches!(format, Format::Influx { .. }) {
        section.refuse(&["tags", "integers"], "needs format = \"influx\"")?;
    }
    Ok(Encoding {
        format,
        batch: section.optional("batch", |item| item.integer(1..=100_000))?,
        max_message_bytes: section.or("max_message", default_max_bytes, |item| item.size(64..=16 * MIB))?
            as usize,
    })
}

/// Refuses a sink that writes another's file, or whose messages would come back as input.
pub fn check_against(
    item: &Item,
    sink: &Sink,
    from: &[Located<String>],
    earlier: &[Sink],
    inputs: &[Input],
) -> Parsed<()> {
    if let Target::File(FileTarget { path: path @ Some(_), .. }) = &sink.target
        && let Some(other) =
            earlier.iter().find(|other| matches!(&other.target, Target::File(file) if file.path == *path))
    {
        let error = item
            .key_place
            .error(format!("the sinks `{}` and `{}` write the same file", other.name, sink.name));
        return Err(error.help("one sink can read several streams"));
    }
    let Target::Mqtt(target) = &sink.target else { return Ok(()) };
    let sources = inputs
        .iter()
        .filter(|input| input.broker.host == target.broker.host)
        .flat_map(|input| &input.sources);
    for source in sources {
        let is_reached =
            |filter: &&String| from.iter().any(|stream| target.topic.reaches(&stream.value, filter));
        if let Some(filter) = source.filters.iter().find(is_reached) {
            let message = format!(
                "the source `{}` would receive what `{}` publishes, through its filter {filter}",
                source.name, sink.name
            );
            let topic = item.entries()?.iter().find(|entry| entry.key == "topic");
            let place = topic.map_or(&item.key_place, |topic| &topic.place);
            return Err(place
                .error(message)
                .help("narrow the filter, or give the sink a `topic` outside it"));
        }
    }
    Ok(())
}
