//! Which names in an expression are columns or aliases. That depends on the functions around them.

use crate::functions::{self, Context, Kind};
use crate::sql::ast::{Expr, Node, Over};
use crate::value::Text;

impl Expr {
    /// Calls `visit` with every bare name in the expression.
    pub fn names<'a>(&'a self, visit: &mut impl FnMut(&'a Text)) {
        match &self.node {
            Node::Name(name) => visit(name),
            Node::Star { of: Some(object), .. } => object.names(visit),
            Node::Call(call) => {
                let kind = functions::find(&call.name.text).map(|function| function.kind);
                // Its argument is a key of the metadata.
                if let Some(Kind::Context(Context::Meta)) = kind {
                    return;
                }
                for expr in call.over.iter().flat_map(Over::expressions) {
                    expr.names(visit);
                }
            }
            _ => {}
        }
        for operand in &self.operands {
            operand.names(visit);
        }
    }
}
