//! Finding a server's variables, for `weir probe`.

use std::collections::{HashSet, VecDeque};

use opcua_types::{
    BinaryEncodable, BrowseDescription, BrowseDirection, BrowseNextRequest, BrowseRequest, BrowseResultMask,
    ContextOwned, DataValue, MonitoredItemNotification, NodeClass, NodeId, ObjectId, ReferenceDescription,
    ReferenceTypeId, VariableId, VariableTypeId, Variant,
};
use weir_engine::diagnostic::abridged;
use weir_engine::json;

use super::Fault;
use super::channel::call;
use super::nodes::{MAX_FIELDS, NodeName};
use super::notification::Change;
use super::session::Session;

/// Folders and variables, so that a server with no end of them does not keep the probe for ever.
const MAX_VISITS: usize = 5 * MAX_FIELDS;
const MAX_DEPTH: usize = 32;
const REFERENCES_A_REQUEST: u32 = 500;
const SHOWN_CHARS: usize = 40;

pub struct Variable {
    /// The browse names that lead to it.
    pub path: Vec<String>,
    pub node: NodeName,
    /// Such as `Double` or `Int16[8]`.
    pub kind: String,
    /// For people: the start of its JSON, or its bad status.
    pub value: String,
}

#[derive(Default)]
pub struct Found {
    pub variables: Vec<Variable>,
    /// Nodes whose children the server did not list.
    pub refusals: usize,
    /// A limit ended the walk.
    pub is_cut_short: bool,
}

/// Walks down from `start`, or from the Objects folder. It leaves out properties and the server's own nodes.
pub async fn variables(session: &mut Session, start: Option<&NodeName>) -> Result<Found, Fault> {
    let namespaces = session.namespaces().await?;
    let root = match start {
        Some(name) => name.resolve(&namespaces).ok_or(Fault::Other(format!("{name}: no such namespace")))?,
        None => ObjectId::ObjectsFolder.into(),
    };
    let mut found = Found::default();
    let mut nodes = Vec::new();
    let mut seen = HashSet::from([root.clone(), ObjectId::Server.into()]);
    let mut waiting = VecDeque::from([(root, Vec::new())]);
    while let Some((parent, path)) = waiting.pop_front() {
        let children = match children(session, parent).await {
            Err(Fault::Refused(_)) if !path.is_empty() => {
                found.refusals += 1;
                continue;
            }
            children => children?,
        };
        for child in children {
            let is_property = child.type_definition.node_id == VariableTypeId::PropertyType;
            let node = child.node_id.node_id;
            if is_property || child.node_id.server_index != 0 || seen.contains(&node) {
                continue;
            }
            if seen.len() == MAX_VISITS || nodes.len() == MAX_FIELDS || path.len() == MAX_DEPTH {
                found.is_cut_short = true;
                break;
            }
            let path = [&path[..], &[child.browse_name.name.as_ref().to_owned()]].concat();
            if child.node_class == NodeClass::Variable {
                nodes.push((node.clone(), path.clone()));
            }
            seen.insert(node.clone());
            waiting.push_back((node, path));
        }
    }
    nodes.sort_by(|(_, one), (_, other)| one.cmp(other));
    let values = read_all(session, &nodes.iter().map(|(node, _)| node.clone()).collect::<Vec<_>>()).await?;
    for ((node, path), (kind, value)) in nodes.into_iter().zip(values) {
        found.variables.push(Variable { path, node: NodeName::of(&node, &namespaces), kind, value });
    }
    Ok(found)
}

/// One node a request, which is within any server's limits on nodes and on continuation points.
async fn children(session: &mut Session, node_id: NodeId) -> Result<Vec<ReferenceDescription>, Fault> {
    let request = BrowseRequest {
        request_header: session.channel.header(),
        requested_max_references_per_node: REFERENCES_A_REQUEST,
        nodes_to_browse: Some(vec![BrowseDescription {
            node_id,
            browse_direction: BrowseDirection::Forward,
            reference_type_id: ReferenceTypeId::HierarchicalReferences.into(),
            include_subtypes: true,
            node_class_mask: NodeClass::Object as u32 | NodeClass::Variable as u32,
            result_mask: BrowseResultMask::All as u32,
        }]),
        ..Default::default()
    };
    let mut results = call!(session.channel, Browse, request)?.results;
    let mut children = Vec::new();
    for _ in 0..MAX_VISITS {
        let result = results.and_then(|mut results| results.pop()).ok_or_else(Fault::malformed)?;
        if result.status_code.is_bad() {
            return Err(Fault::Refused(result.status_code));
        }
        children.extend(result.references.unwrap_or_default());
        if result.continuation_point.is_null_or_empty() || children.len() > MAX_VISITS {
            break;
        }
        let request = BrowseNextRequest {
            request_header: session.channel.header(),
            release_continuation_points: false,
            continuation_points: Some(vec![result.continuation_point]),
        };
        results = call!(session.channel, BrowseNext, request)?.results;
    }
    Ok(children)
}

/// The type and the value of each node.
async fn read_all(session: &mut Session, mut nodes: &[NodeId]) -> Result<Vec<(String, String)>, Fault> {
    let usual =
        session.batch_size(VariableId::Server_ServerCapabilities_OperationLimits_MaxNodesPerRead).await?;
    let mut count = usual;
    let mut shown = Vec::new();
    while !nodes.is_empty() {
        count = count.min(nodes.len());
        match session.read(nodes[..count].into()).await {
            Ok(values) => shown.extend(values.into_iter().map(show)),
            Err(fault) if count > 1 && fault.asks_for_less() => {
                count /= 2;
                continue;
            }
            Err(Fault::TooLarge) => shown.push((String::new(), "too large".into())),
            Err(fault) => return Err(fault),
        }
        nodes = &nodes[count..];
        count = usual.min(2 * count);
    }
    Ok(shown)
}

/// By way of a notification, so that the value is the one that a source would give.
fn show(value: DataValue) -> (String, String) {
    let variant = value.value.as_ref().unwrap_or(&Variant::Empty);
    let mut kind = variant.scalar_type_id().map(|kind| format!("{kind:?}")).unwrap_or_default();
    if let Variant::Array(array) = variant {
        kind += &format!("[{}]", array.values.len());
    }
    let mut bytes = Vec::new();
    let context = ContextOwned::new(
        Default::default(),
        opcua_types::TypeLoaderCollection::new_empty(),
        Default::default(),
    );
    let encoded =
        MonitoredItemNotification { client_handle: 0, value }.encode(&mut bytes, &context.context());
    let shown = match encoded.ok().and_then(|()| Change::read(&mut &bytes[..]).ok()) {
        Some(Change { flaw: Some(flaw), .. }) => format!("({flaw})"),
        Some(Change { value, .. }) => {
            abridged(&value.as_str().map_or_else(|| json::to_string(&value), String::from), SHOWN_CHARS)
        }
        None => String::new(),
    };
    (kind, shown)
}
