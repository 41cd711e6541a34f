//! All the paths of a view, merged into one tree that tells a walker what to keep and where.
//!
//! Each node of the tree owns a *frame*: a slot for its own value, followed by the frames of the children that paths
//! name. A singular path is therefore a fixed offset. Where a path needs all of a node's children, they share one
//! node of the tree, and each child found gets a frame of its own, in a list.

use std::collections::BTreeMap;

use super::names::Names;

pub type NodeId = u32;

/// The document.
pub const ROOT: NodeId = 0;

#[derive(Debug)]
pub struct Tree {
    nodes: Vec<Node>,
}

#[derive(Debug, Default)]
pub struct Node {
    /// The slots in its frame.
    pub width: u32,
    /// The node of every member, if all of an object's members are kept.
    pub any_member: Option<NodeId>,
    /// The same for an array's elements.
    pub any_element: Option<NodeId>,
    members: Names,
    elements: Vec<(usize, Child)>,
}

/// A child with a fixed place in its parent's frame.
#[derive(Debug, Clone, Copy)]
pub struct Child {
    pub node: NodeId,
    pub offset: u32,
}

impl Node {
    pub fn member(&self, name: &[u8]) -> Option<Child> {
        self.member_ending(name, name.len())
    }

    /// For a name that is the last `len` of these bytes. It is found faster if some come before it.
    #[inline(always)]
    pub fn member_ending(&self, bytes: &[u8], len: usize) -> Option<Child> {
        self.members.get(bytes, len)
    }

    #[inline]
    pub fn element(&self, index: usize) -> Option<Child> {
        self.elements.iter().find(|(wanted, _)| *wanted == index).map(|(_, child)| *child)
    }

    /// All children with a fixed place.
    pub fn children(&self) -> impl Iterator<Item = Child> {
        self.members.children().chain(self.elements.iter().map(|(_, child)| *child))
    }

    /// The index from which on no element has a fixed place.
    pub fn elements_end(&self) -> usize {
        self.elements.last().map_or(0, |(index, _)| index + 1)
    }
}

impl Tree {
    pub fn len(&self) -> usize {
        self.nodes.len()
    }
}

impl std::ops::Index<NodeId> for Tree {
    type Output = Node;

    #[inline]
    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id as usize]
    }
}

/// A tree to which paths are still being added. Nodes that can stand for the same value are merged, by union-find.
pub struct Draft {
    nodes: Vec<DraftNode>,
}

#[derive(Default)]
struct DraftNode {
    merged_into: Option<NodeId>,
    members: Children<String>,
    elements: Children<usize>,
}

#[derive(Default)]
struct Children<K> {
    named: BTreeMap<K, NodeId>,
    any: Option<NodeId>,
}

/// Chooses a node's members or its elements.
type Side<K> = fn(&mut DraftNode) -> &mut Children<K>;
const MEMBERS: Side<String> = |node| &mut node.members;
const ELEMENTS: Side<usize> = |node| &mut node.elements;

impl Draft {
    pub fn new() -> Self {
        Self { nodes: vec![DraftNode::default()] }
    }

    pub fn member(&mut self, parent: NodeId, name: &str) -> NodeId {
        self.named(parent, MEMBERS, name.to_owned())
    }

    pub fn element(&mut self, parent: NodeId, index: usize) -> NodeId {
        self.named(parent, ELEMENTS, index)
    }

    pub fn any_element(&mut self, parent: NodeId) -> NodeId {
        self.any(parent, ELEMENTS)
    }

    pub fn any_child(&mut self, parent: NodeId) -> NodeId {
        let (member, element) = (self.any(parent, MEMBERS), self.any(parent, ELEMENTS));
        self.merge(member, element);
        member
    }

    /// Lets the elements of an array stand for the array: both get the same frame.
    pub fn unwrap(&mut self, node: NodeId) {
        let element = self.any_element(node);
        self.merge(node, element);
    }

    /// Keeps everything below the node.
    pub fn keep_whole(&mut self, node: NodeId) {
        let child = self.any_child(node);
        self.merge(node, child);
    }

    fn find(&self, mut id: NodeId) -> NodeId {
        while let Some(survivor) = self.nodes[id as usize].merged_into {
            id = survivor;
        }
        id
    }

    fn children<K>(&mut self, parent: NodeId, side: Side<K>) -> &mut Children<K> {
        let parent = self.find(parent);
        side(&mut self.nodes[parent as usize])
    }

    fn add(&mut self) -> NodeId {
        self.nodes.push(DraftNode::default());
        self.nodes.len() as NodeId - 1
    }

    fn named<K: Ord>(&mut self, parent: NodeId, side: Side<K>, key: K) -> NodeId {
        let children = self.children(parent, side);
        children.any.or(children.named.get(&key).copied()).unwrap_or_else(|| {
            let child = self.add();
            self.children(parent, side).named.insert(key, child);
            child
        })
    }

    fn any<K: Ord>(&mut self, parent: NodeId, side: Side<K>) -> NodeId {
        self.children(parent, side).any.unwrap_or_else(|| {
            let any = self.add();
            let children = self.children(parent, side);
            children.any = Some(any);
            std::mem::take(&mut children.named).into_values().for_each(|child| self.merge(any, child));
            any
        })
    }

    fn merge(&mut self, one: NodeId, other: NodeId) {
        let (one, other) = (self.find(one), self.find(other));
        // The lower id survives, so that the root stays the root.
        let (survivor, merged) = (one.min(other), one.max(other));
        if survivor != merged {
            let forwarding = DraftNode { merged_into: Some(survivor), ..DraftNode::default() };
            let merged = std::mem::replace(&mut self.nodes[merged as usize], forwarding);
            self.adopt(survivor, MEMBERS, merged.members);
            self.adopt(survivor, ELEMENTS, merged.elements);
        }
    }

    fn adopt<K: Ord>(&mut self, parent: NodeId, side: Side<K>, children: Children<K>) {
        if let Some(any) = children.any {
            let own = self.any(parent, side);
            self.merge(own, any);
        }
        for (key, child) in children.named {
            let own = self.named(parent, side, key);
            self.merge(own, child);
        }
    }

    pub fn finish(self) -> Tree {
        let mut nodes: Vec<Node> = self.nodes.iter().map(|_| Node::default()).collect();
        for id in 0..nodes.len() {
            self.lay_out(id as NodeId, &mut nodes);
        }
        Tree { nodes }
    }

    /// Returns the frame's width. The recursion ends, because a node is its own child only through a list.
    fn lay_out(&self, id: NodeId, nodes: &mut [Node]) -> u32 {
        if nodes[id as usize].width == 0 {
            let draft = &self.nodes[id as usize];
            let mut width = 1;
            let mut place = |child: NodeId| {
                let child = Child { node: self.find(child), offset: width };
                width += self.lay_out(child.node, nodes);
                child
            };
            let members = Names::new(draft.members.named.iter().map(|(name, child)| (name.as_bytes(), place(*child))));
            let elements = draft.elements.named.iter().map(|(index, child)| (*index, place(*child))).collect();
            nodes[id as usize] = Node {
                width,
                any_member: draft.members.any.map(|any| self.find(any)),
                any_element: draft.elements.any.map(|any| self.find(any)),
                members,
                elements,
            };
        }
        nodes[id as usize].width
    }
}
