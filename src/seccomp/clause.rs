//! What one call's rules decide, given its arguments.

use std::cmp::Reverse;

use super::graph::{Graph, NodeId, Relation, Word};
use crate::config::seccomp::{ArgIndex, Condition, Operator};

/// A verdict that applies when all the conditions hold. They are sorted by argument.
#[derive(Clone)]
pub struct Clause {
    conditions: Vec<Condition>,
    pub verdict: u32,
}

/// How much of each argument counts.
#[derive(Clone, Copy, PartialEq)]
pub enum Width {
    Bits32,
    Bits64,
}

impl Clause {
    /// As in runc, a rule's conditions must all hold, unless two of them name one argument:
    /// then any one of them is enough.
    pub fn of_rule(conditions: &[Condition], verdict: u32) -> Vec<Self> {
        let mut conditions = conditions.to_vec();
        conditions.sort_by_key(|condition| condition.index);
        let any = conditions.windows(2).any(|pair| pair[0].index == pair[1].index);
        let clause = |conditions: &[Condition]| {
            let vacuous = |c: &Condition| c.op == Operator::MaskedEqual && c.value == 0;
            Self {
                conditions: conditions.iter().copied().filter(|c| !vacuous(c)).collect(),
                verdict,
            }
        };
        if any { conditions.chunks(1).map(clause).collect() } else { vec![clause(&conditions)] }
    }

    /// The clause for a multiplexer. As in libseccomp, the selector takes the place of any
    /// condition on the first argument, and the others stay.
    pub fn selected_by(&self, selector: u64) -> Self {
        let index = ArgIndex::FIRST;
        let mut conditions =
            vec![Condition { index, value: selector, value_two: 0, op: Operator::Equal }];
        conditions.extend(self.conditions.iter().filter(|condition| condition.index != index));
        Self { conditions, verdict: self.verdict }
    }

    /// Where clauses overlap, the lowest rank decides. This is libseccomp's order: later
    /// arguments first, then equalities, upper bounds and lower bounds, the tightest first.
    fn rank(&self) -> impl Iterator<Item = (Reverse<ArgIndex>, u8, u64)> {
        self.conditions.iter().map(|&Condition { index, value, value_two, op }| match op {
            Operator::Equal | Operator::NotEqual => (Reverse(index), 0, !value),
            Operator::MaskedEqual => (Reverse(index), 0, !(value & value_two)),
            Operator::Less | Operator::AtMost => (Reverse(index), 1, value),
            Operator::Greater | Operator::AtLeast => (Reverse(index), 2, !value),
        })
    }
}

/// The decision among one call's clauses, which come in the profile's order.
pub fn decide<'a>(
    graph: &mut Graph,
    clauses: impl Iterator<Item = &'a Clause> + Clone,
    width: Width,
    otherwise: NodeId,
) -> NodeId {
    if let Some(always) = clauses.clone().find(|clause| clause.conditions.is_empty()) {
        return graph.verdict(always.verdict);
    }
    let mut clauses: Vec<_> = clauses.collect();
    clauses.sort_by(|a, b| a.rank().cmp(b.rank()));
    clauses.iter().rfold(otherwise, |no, clause| {
        let verdict = graph.verdict(clause.verdict);
        clause.conditions.iter().rfold(verdict, |yes, c| compare(graph, c, width, yes, no))
    })
}

/// Leads to `yes` if the condition holds, else to `no`. BPF compares only 32 bits at a time.
fn compare(
    graph: &mut Graph,
    condition: &Condition,
    width: Width,
    yes: NodeId,
    no: NodeId,
) -> NodeId {
    let (mask, value) = match condition.op {
        Operator::MaskedEqual => (condition.value, condition.value & condition.value_two),
        _ => (!0, condition.value),
    };
    let (relation, yes, no) = match condition.op {
        Operator::Equal | Operator::MaskedEqual => (Relation::Equal, yes, no),
        Operator::NotEqual => (Relation::Equal, no, yes),
        Operator::Greater => (Relation::Greater, yes, no),
        Operator::AtMost => (Relation::Greater, no, yes),
        Operator::AtLeast => (Relation::AtLeast, yes, no),
        Operator::Less => (Relation::AtLeast, no, yes),
    };
    let [low, high] = Word::argument(condition.index.get(), mask);
    let low = low.is(relation, value as u32);
    if width == Width::Bits32 {
        return graph.branch(low, yes, no);
    }
    // The low half decides only if the high halves tie.
    let high = |relation| high.is(relation, (value >> 32) as u32);
    let tie = high(Relation::Equal);
    let tied = graph.branch(low, graph.given(tie, true, yes), graph.given(tie, true, no));
    let not_above = graph.branch(tie, tied, no);
    match relation {
        Relation::Equal => not_above,
        _ => graph.branch(high(Relation::Greater), yes, not_above),
    }
}
