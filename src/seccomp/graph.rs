//! A graph of decisions, and its translation to classic BPF.

use std::collections::BTreeMap;

use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JA, BPF_JMP, BPF_LD, BPF_RET, BPF_W};

/// A 32-bit field of `struct seccomp_data`, masked.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub struct Word {
    offset: u32,
    mask: u32,
}

impl Word {
    pub const NUMBER: Self = Self { offset: 0, mask: !0 };
    pub const ARCHITECTURE: Self = Self { offset: 4, mask: !0 };

    /// The low and the high half of a call's argument, which follow the instruction pointer.
    pub fn argument(index: u32, mask: u64) -> [Self; 2] {
        let offset = 16 + 8 * index;
        [Self { offset, mask: mask as u32 }, Self { offset: offset + 4, mask: (mask >> 32) as u32 }]
    }

    pub fn is(self, relation: Relation, value: u32) -> Test {
        Test { value, word: self, relation }
    }
}

#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
#[repr(u32)]
pub enum Relation {
    Equal = libc::BPF_JEQ,
    Greater = libc::BPF_JGT,
    AtLeast = libc::BPF_JGE,
}

#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub struct Test {
    value: u32,
    word: Word,
    relation: Relation,
}

#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub struct NodeId(usize);

#[derive(Clone, Copy)]
enum Node {
    Verdict(u32),
    Branch { test: Test, yes: NodeId, no: NodeId },
}

/// Equal nodes are stored once, and a node always comes after those it leads to.
#[derive(Default)]
pub struct Graph {
    nodes: Vec<Node>,
    verdicts: BTreeMap<u32, NodeId>,
    branches: BTreeMap<(NodeId, NodeId, Test), NodeId>,
}

impl Graph {
    pub fn verdict(&mut self, verdict: u32) -> NodeId {
        *self
            .verdicts
            .entry(verdict)
            .or_insert_with(|| add(&mut self.nodes, Node::Verdict(verdict)))
    }

    pub fn branch(&mut self, test: Test, yes: NodeId, no: NodeId) -> NodeId {
        let (yes, no) = (self.given(test, true, yes), self.given(test, false, no));
        match test {
            _ if yes == no => yes,
            Test { word: Word { mask: 0, .. }, relation: Relation::Equal, value: 0 } => yes,
            _ => {
                let add = || add(&mut self.nodes, Node::Branch { test, yes, no });
                *self.branches.entry((yes, no, test)).or_insert_with(add)
            }
        }
    }

    /// Skips `node` if it only repeats a test whose outcome is known.
    pub fn given(&self, known: Test, outcome: bool, node: NodeId) -> NodeId {
        match self.nodes[node.0] {
            Node::Branch { test, yes, .. } if test == known && outcome => yes,
            Node::Branch { test, no, .. } if test == known => no,
            _ => node,
        }
    }

    /// The program that starts at `root`, as `struct sock_filter`s.
    pub fn assemble(&self, root: NodeId) -> Vec<u64> {
        let nodes = &self.nodes[..=root.0];
        let mut places = vec![Place::default(); nodes.len()];
        places[root.0] = Place { reached: true, loads: true, ..Place::default() };
        for (id, node) in nodes.iter().enumerate().rev() {
            if let (true, Node::Branch { test, yes, no }) = (places[id].reached, node) {
                for next in [yes.0, no.0] {
                    places[next].reached = true;
                    places[next].loads |= !nodes[next].reads(test.word);
                }
            }
        }
        let mut assembler = Assembler { nodes, places, reversed: Vec::new() };
        (0..nodes.len()).for_each(|id| assembler.write(id));
        assembler.reversed.reverse();
        assembler.reversed
    }
}

fn add(nodes: &mut Vec<Node>, node: Node) -> NodeId {
    nodes.push(node);
    NodeId(nodes.len() - 1)
}

impl Node {
    fn reads(self, word: Word) -> bool {
        matches!(self, Node::Branch { test, .. } if test.word == word)
    }
}

#[derive(Clone, Copy, Default)]
struct Place {
    reached: bool,
    /// Whether anything leads here with another word in the accumulator.
    loads: bool,
    /// The nearest way in, counted from the program's end.
    entry: usize,
}

/// Writes the program backwards: BPF only jumps forwards, so every target is then known.
struct Assembler<'a> {
    nodes: &'a [Node],
    places: Vec<Place>,
    reversed: Vec<u64>,
}

impl Assembler<'_> {
    fn write(&mut self, id: usize) {
        match self.nodes[id] {
            _ if !self.places[id].reached => return,
            Node::Verdict(verdict) => self.push(BPF_RET, verdict, [0, 0]),
            Node::Branch { test, yes, no } => {
                self.bring_near(yes.0);
                self.bring_near(no.0);
                let skips = [yes, no].map(|next| self.distance(next.0) as u8);
                self.push(BPF_JMP | test.relation as u32, test.value, skips);
                if self.places[id].loads {
                    if test.word.mask != !0 {
                        self.push(BPF_ALU | BPF_AND, test.word.mask, [0, 0]);
                    }
                    self.push(BPF_LD | BPF_W | BPF_ABS, test.word.offset, [0, 0]);
                }
            }
        }
        self.places[id].entry = self.reversed.len();
    }

    /// A branch skips 255 instructions at most, and its other arm may yet add one.
    fn bring_near(&mut self, id: usize) {
        if self.distance(id) >= usize::from(u8::MAX) {
            match self.nodes[id] {
                Node::Verdict(verdict) => self.push(BPF_RET, verdict, [0, 0]),
                Node::Branch { .. } => {
                    self.push(BPF_JMP | BPF_JA, self.distance(id) as u32, [0, 0])
                }
            }
            self.places[id].entry = self.reversed.len();
        }
    }

    fn distance(&self, id: usize) -> usize {
        self.reversed.len() - self.places[id].entry
    }

    /// Little-endian, like every architecture in `calls`.
    fn push(&mut self, code: u32, operand: u32, [yes, no]: [u8; 2]) {
        let head = code | u32::from(yes) << 16 | u32::from(no) << 24;
        self.reversed.push(u64::from(head) | u64::from(operand) << 32);
    }
}
