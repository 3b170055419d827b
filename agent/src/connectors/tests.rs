//! Tests of whole configs.

use std::path::Path;

use weir_engine::nodes;
use weir_engine::plan::spec::SourceSpec;

use super::http::config::HttpTarget;
use super::modbus::config::{BUS_KEYS, Bus};
use super::modbus::field::{self, Field, Table};
use super::modbus::source::ModbusSource;
use super::mqtt::config::BROKER_KEYS;
use super::mqtt::sink::config::BrokerSinks;
use super::mqtt::source::config::BrokerSources;
use super::*;
use crate::codecs::ENCODING_KEYS;
use crate::config::agent;
use crate::link::Link;
use crate::link::wiring::SINK_KEYS;

const BROKER: &str = "[broker.b]\nurl = 'mqtt://host'\n";
const SOURCE: &str = "[source.s]\ntype = 'mqtt'\nbroker = 'b'\n";
const POLL: &str =
    "[bus.b]\nurl = 'tcp://plc'\n[source.m]\ntype = 'modbus'\nbus = 'b'\nunit = 1\nevery = '1s'\n";

fn parse(text: &str, folder: &Path) -> Parsed<(Config, Wiring)> {
    read(Tree::parse(text, folder)?)
}

fn config(text: &str) -> Parsed<(Config, Wiring)> {
    parse(text, Path::new("/etc/weir"))
}

fn link<T: Link>((_, wiring): &(Config, Wiring)) -> &T {
    wiring.links_of_type().next().unwrap()
}

fn polled(config: &(Config, Wiring)) -> &ModbusSource {
    &link::<Bus>(config).sources[0]
}

fn refusal<T>(outcome: Parsed<T>) -> String {
    outcome.err().expect("a refusal").to_string()
}

fn with_map(map: &str) -> Parsed<Vec<Field>> {
    config_with_map(map).map(|config| polled(&config).layout.fields.clone())
}

fn config_with_map(map: &str) -> Parsed<(Config, Wiring)> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("map.csv"), map).unwrap();
    parse(&format!("{POLL}table = 'input'\nmap = 'map.csv'"), folder.path())
}

#[test]
fn an_unknown_key_gets_its_line_a_caret_and_the_mend() {
    assert_eq!(
        refusal(config(&format!("{BROKER}{SOURCE}topik = 's'"))),
        "unknown key `topik` in `s`\n  --> weir.toml:6:1\n  6 | topik = 's'\n    | ^^^^^\n  help: did you mean `topic`?"
    );
}

#[test]
fn mistakes_are_named() {
    let field = |keys: &str| format!("{POLL}fields.x = {{ table = 'input', {keys} }}");
    for (text, want) in [
        ("[sources.a]".into(), "did you mean `source`?"),
        ("[broker]\nurl = 'mqtt://host'".into(), "start it with [broker.NAME]"),
        ("[rollup]\nfrom = 'a'".into(), "[[rollup]]"),
        ("[agent]\nid = “gw”".into(), "typographic quotes"),
        ("[agent]\ncommit_interval = 5".into(), "such as 500ms"),
        ("[agent]\nboard = 'pi-zero2w'".into(), "did you mean `pi-zero-2w`?"),
        ("[agent]\nid = 'a/b'".into(), "without `/`"),
        ("[broker.b]\nurl = 'mqtt://host:99999'".into(), "port from 1 to 65535"),
        (format!("{BROKER}ca_file = 'ca.pem'"), "needs a URL with TLS"),
        (format!("{SOURCE}topic = 's'"), "define it as [broker.b]"),
        (format!("{BROKER}{SOURCE}topic = 'a/#/b'"), "`#` for the rest at the end"),
        (format!("{BROKER}{SOURCE}topic = 's'\nqos = 2"), "no QoS 2"),
        (format!("{BROKER}{SOURCE}topic = 's'\ntime_zone = 'UTC'"), "needs a `time_field`"),
        (
            format!("{BROKER}{SOURCE}topic = '#'\n[sink.k]\ntype = 'mqtt'\nbroker = 'b'\nfrom = 's'"),
            "would receive",
        ),
        (
            format!("{BROKER}[sink.k]\ntype = 'mqtt'\nbroker = 'b'\nfrom = 's'\ntopic = '{{device}}'"),
            "{values.COLUMN}",
        ),
        ("[bus.a]\nurl = 'tcp://PLC'\n[bus.b]\nurl = 'rtu+tcp://plc:502'".into(), "would collide"),
        ("[bus.a]\nurl = 'rtu://dev/ttyUSB0'".into(), "three slashes"),
        (format!("{POLL}fields.x = {{ address = 40001, type = 'u16' }}"), "addressing = \"reference\""),
        (format!("{POLL}fields.ts = {{ table = 'coil', address = 0 }}"), "column `ts` already"),
        (field("address = 65535, type = 'f32'"), "end by 65535"),
        (field("address = 0, type = 'i16', invalid = [0x8000]"), "as a signed value that is -32768"),
        (field("address = 0, type = 'u16', divisor = 0"), "other than zero"),
        (field("address = 0, type = 'string'"), "no `words`"),
        (field("address = 0, type = 'u16', scale = 'sf'"), "`scale_factor`"),
    ] {
        let message = refusal(config(&text));
        assert!(message.contains(want) && message.contains("--> weir.toml:"), "{text}\n{message}");
    }
}

#[test]
fn no_error_quotes_a_secret() {
    let http = "[sink.k]\ntype = 'http'\nfrom = 's'\n";
    for text in [
        format!("{BROKER}pasword = 'hunter2'"),
        format!("{BROKER}password = 'hunter2'"),
        format!("{BROKER}password = \"hunter2"),
        format!("{BROKER}password = '''a\nb'''\nhunter2"),
        "broker.b = { url = 5, username = 'u', password = 'hunter2' }".into(),
        "[broker.b]\nurl = 'mqtt://user:hunter2@host'".into(),
        format!("{http}url = 'htps://host/api/hunter2'"),
        format!("{http}url = https://host/api/hunter2"),
        format!("{http}url = 'http://host'\nheaders = {{ 'X Y' = 'hunter2' }}"),
        format!("{http}url = 'http://host'\n[sink.k.headers]\nX = hunter2"),
    ] {
        let message = refusal(config(&text));
        assert!(!message.contains("hunter2"), "{message}");
    }
}

#[test]
fn overlapping_filters_get_a_warning() {
    let warnings = config(&format!("{BROKER}{SOURCE}topic = ['a/+/c', 'a/b/#', 'z']")).unwrap().0.warnings;
    assert_eq!(
        warnings.iter().map(|one| &one.message).collect::<Vec<_>>(),
        ["the filters `a/b/#` and `a/+/c` overlap"]
    );
}

#[test]
fn a_url_gives_its_host_and_path() {
    let read = |url: &str| {
        let config = config(&format!("[sink.k]\ntype = 'http'\nfrom = 's'\nurl = '{url}'")).ok()?;
        let target: &HttpTarget = link(&config);
        Some(format!("{} {}", target.host, target.path.reveal().unwrap()))
    };
    for (url, want) in [
        ("HTTPS://Host", "host:443 /"),
        ("http://my_host:81?a=b@c", "my_host:81 /?a=b@c"),
        ("http://[fe80::1%eth0]:8086/w/../x?q={a}|\"", "[fe80::1%eth0]:8086 /w/../x?q={a}|%22"),
    ] {
        assert_eq!(read(url).as_deref(), Some(want));
    }
    for url in ["http://", "http://h:0", "http://h:65536/", "http://h:x", "http://u@h", "http://h/#a"] {
        assert_eq!(read(url), None, "{url}");
    }
}

#[test]
fn input_and_output_have_their_own_client_ids() {
    let both =
        format!("{SOURCE}topic = 's'\n[sink.k]\ntype = 'mqtt'\nbroker = 'b'\nfrom = 's'\n[agent]\nid = 'gw'");
    for (given, want) in [("", ["weir-gw-b-in", "weir-gw-b-out"]), ("client_id = 'x'", ["x", "x-out"])] {
        let config = config(&format!("{BROKER}{given}\n{both}")).unwrap();
        let output = &link::<BrokerSinks>(&config).broker;
        assert_eq!([&link::<BrokerSources>(&config).broker.client_id, &output.client_id], want);
    }
}

#[test]
fn requests_keep_to_the_limit_and_bridge_holes_only_when_asked() {
    let fields =
        [0, 2, 4, 8].map(|at| format!("fields.f{at} = {{ address = {at}, type = 'f32' }}\n")).concat();
    for (keys, want) in [
        ("", &[(0, 6), (8, 2)][..]),
        ("max_gap = 2", &[(0, 10)]),
        ("max_registers = 5", &[(0, 4), (4, 2), (8, 2)]),
        ("max_registers = 1", &[(0, 2), (2, 2), (4, 2), (8, 2)]),
    ] {
        let config = config(&format!("{POLL}table = 'input'\n{keys}\n{fields}")).unwrap();
        let blocks = polled(&config).layout.requests.iter().map(|one| (one.block.address, one.block.count));
        assert_eq!(blocks.collect::<Vec<_>>(), want, "{keys}");
    }
}

#[test]
fn addresses_are_counted_as_the_source_says() {
    for (style, keys, want) in [
        ("zero-based", "table = 'holding', address = 30529, type = 'u16'", (Table::Holding, 30529)),
        ("one-based", "table = 'input', address = 0x10, type = 'u16'", (Table::Input, 15)),
        ("reference", "address = 30001, type = 'u16'", (Table::Input, 0)),
        ("reference", "address = 465536, type = 'u16'", (Table::Holding, 65535)),
        ("reference", "address = 17", (Table::Coil, 16)),
        ("reference", "address = '010001'", (Table::Coil, 10000)),
    ] {
        let config = config(&format!("{POLL}addressing = '{style}'\nfields.x = {{ {keys} }}")).unwrap();
        let field = &polled(&config).layout.fields[0];
        assert_eq!((field.table, field.address), want, "{keys}");
    }
}

#[test]
fn a_map_reads_the_same_however_it_is_saved() {
    let clean = with_map("name,address,type,scale\nv,16,u16,0.1\nw,17,f32,\n").unwrap();
    for map in [
        "\u{feff}NAME;Address;Data type;Scale;\r\nv;0x10;UINT16;0,1;\r\n;;;;\r\nw;17;floatbe;1;\r\n",
        "sep=\t\nMeter, rev. 2\n\ntype\tname\taddress (hex)\tscale\tnote\nword\tv\t10\t0,1\t=A1\nreal\tw\t11\t-\t\n",
        "# \"made by hand\n\"name\",\"address\",\"type\",\"scale\"\n v , 10h ,u16,\"0,1\"\n// v2\nw,17.0,f32",
        "name,address (hex),address (dec),type,scale,note\nv,10,16,u16,0.1,\"two\nlines\"\nw,11,17,f32",
        "address,name,type,scale,note\n16,v,u16,0.1,\"Values:\n0, 1, 2 = off\"\n17,w,f32",
        "name,address (dec/hex),type,scale\nv,16,u16,0.1\nw,0x11,f32",
    ] {
        assert_eq!(with_map(map).unwrap(), clean, "{map}");
    }
}

#[test]
fn a_doubtful_map_is_refused_with_its_place() {
    for (map, want, place) in [
        ("v,0,u16\n", "no header", "1:1"),
        ("name,address,type,Factor\nv,0,u16,10", "multiplies in some maps", "1:19"),
        ("name,address,type,Scalefactor\nv,0,u16,10", "multiplies in some maps", "2:9"),
        ("name,address,type\n\nv,0,uint17", "unknown type `uint17`", "3:5"),
        ("name,address,type\nv,0,u16\nv,1,u16", "map.csv:2:1", "3:1"),
        ("name,address,type,scale\nv,0,u16,0,1", "more cells than the header", "2:11"),
        ("name,address,type,scale\nv,0,u16,=1/10", "formula", "2:9"),
        ("name,address,offset,type\na,70,0,u16\nb,71,1,u32\nc,73,3,u16", "rises with the address", "4:6"),
        ("name;address;type;divisor\nv;0;u16;1.000", "thousands separator", "2:9"),
        (
            "name,address,offset,type\nid,70,,u16\na,72,2,u16\nb,73,3,u16\nc,74,4,u16",
            "rises with the address",
            "5:6",
        ),
        ("name,address,type,Scale (divide by)\nv,0,u16,10", "multiplies in some maps", "1:19"),
        ("name,address,type,Length (bytes)\nv,0,string,8", "in registers", "1:19"),
        ("name,address,type,note\na,1,u16,\"3 inch\nb,2,u16,x\n", "opens a quote", "2:10"),
    ] {
        let message = refusal(with_map(map));
        assert!(
            message.contains(want) && message.contains(&format!("map.csv:{place}\n")),
            "{map}\n{message}"
        );
    }
}

#[test]
fn what_a_map_leaves_out_or_in_doubt_gets_one_warning() {
    for (map, want) in [
        ("name,address (1-based),type\nv,1,u16", "`address (1-based)` is not followed"),
        ("name,address,offset,type\nid,70,,u16\na,72,2,u16\nb,73,3,u16", "rises with the address"),
        ("name,,address,type\nv,10,1,u16\nw,10,2,u16", "no heading"),
        ("name,address,type\nv,1,u16\n#2 pump,2,u16\n#notes,,", "starts with `#`"),
    ] {
        let warnings = config_with_map(map).unwrap().0.warnings;
        assert!(matches!(&warnings[..], [only] if only.message.contains(want)), "{map}\n{warnings:?}");
    }
}

#[test]
fn a_scale_inside_a_unit_gets_a_warning_unless_the_row_is_scaled() {
    let map = "name;address;type;scale;Unit\na;0;u16;;0,1 V\nb;1;u16;0,1;0,1 V\nc;2;u16;;1/min\nd;3;u16;;x10W\ne;4;u16;;4-20mA";
    let warnings = config_with_map(map).unwrap().0.warnings;
    let units: Vec<_> =
        warnings.iter().filter_map(|warning| warning.message.strip_prefix("the unit ")).collect();
    assert!(matches!(units[..], [a, d] if a.starts_with("`0,1 V`") && d.starts_with("`x10W`")), "{units:?}");
}

#[test]
fn the_reference_lists_exactly_the_keys_of_each_table() {
    let page = include_str!("../../../docs/config.md");
    let mut tables = vec![
        ("[agent]".to_string(), agent::KEYS.to_vec()),
        ("[remote]".into(), config::remote::KEYS.to_vec()),
        ("[broker.NAME]".into(), BROKER_KEYS.concat()),
        ("[bus.NAME]".into(), BUS_KEYS.concat()),
        ("[source.NAME]".into(), SourceSpec::KEYS.to_vec()),
        ("Modbus field".into(), field::KEYS.to_vec()),
        ("[sink.NAME]".into(), [SINK_KEYS, ENCODING_KEYS].concat()),
    ];
    for kind in nodes::KINDS {
        let heading =
            if kind.table == "rollup" { "[[rollup]]".into() } else { format!("[{}.NAME]", kind.table) };
        tables.push((heading, kind.keys.to_vec()));
    }
    let own_keys = |kind: &Type| {
        let own =
            kind.keys.iter().filter(|group| ![SourceSpec::KEYS, SINK_KEYS, ENCODING_KEYS].contains(group));
        own.flat_map(|group| group.iter().copied()).collect()
    };
    for connector in CONNECTORS {
        tables.extend(
            connector.source_types.iter().map(|kind| (format!("{} source", kind.name), own_keys(kind))),
        );
        tables
            .extend(connector.sink_types.iter().map(|kind| (format!("{} sink", kind.name), own_keys(kind))));
    }
    for (heading, mut keys) in tables {
        let is_it = |section: &&str| {
            section.lines().next().unwrap().trim_matches(['#', ' ', '`']).eq_ignore_ascii_case(&heading)
        };
        let section = page.split("\n##").find(is_it).unwrap_or_else(|| panic!("no section for {heading}"));
        let first_cells = section.lines().filter_map(|line| line.strip_prefix("| ")?.split('|').next());
        let mut listed: Vec<&str> = first_cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();
        listed.sort_unstable();
        keys.sort_unstable();
        assert_eq!(listed, keys, "{heading}");
    }
}
