//! Shortens a shape by what its first records had in common.
//!
//! A value that nobody wants and that never varied becomes part of a longer stretch. That step is tried first, and the
//! steps that it stands for stay behind it, so a record that differs after all costs one comparison more.

use super::{NO_STEP, Opening, Step, Then};

const RECORDS_OBSERVED: u32 = 64;
/// A step that was taken less often has shown no habit.
const LEAST_TIMES: u32 = 16;
const LONGEST_VALUE: usize = 255;
const LONGEST_SHORTCUT: usize = 512;

#[derive(Default)]
pub struct Habits {
    records: u32,
    by_step: Vec<Habit>,
}

#[derive(Default, Clone)]
struct Habit {
    times: u32,
    /// For text it includes the closing quote.
    first_value: Box<[u8]>,
    value_varies: bool,
    length_varies: bool,
}

impl Habits {
    pub fn observe(&mut self, step: u32, value: &[u8]) {
        self.by_step.resize(self.by_step.len().max(step as usize + 1), Habit::default());
        let habit = &mut self.by_step[step as usize];
        if habit.times == 0 && value.len() <= LONGEST_VALUE {
            habit.first_value = value.into();
        }
        habit.times = habit.times.saturating_add(1);
        habit.value_varies |= *habit.first_value != *value;
        habit.length_varies |= habit.first_value.len() != value.len() || value.contains(&b'\\');
    }

    /// `None` once enough has been seen, and the steps have been changed.
    pub fn after_record(mut self, steps: &mut Vec<Step>) -> Option<Self> {
        self.records += 1;
        if self.records < RECORDS_OBSERVED {
            return Some(self);
        }
        self.by_step.resize(steps.len(), Habit::default());
        for (step, habit) in steps.iter_mut().zip(&self.by_step) {
            if step.then == Then::Text && habit.times >= LEAST_TIMES && !habit.length_varies {
                step.then = Then::SizedText { len: (habit.first_value.len() - 1) as u8 };
            }
        }
        let mut states: Vec<u32> =
            steps.iter().map(|step| step.next).filter(|state| *state != NO_STEP).chain([0]).collect();
        states.sort_unstable();
        states.dedup();
        let shortcuts: Vec<_> =
            states.into_iter().filter_map(|state| Some((state, self.shortcut(steps, state)?))).collect();
        for (state, mut shortcut) in shortcuts {
            shortcut.otherwise = steps.len() as u32;
            let first = std::mem::replace(&mut steps[state as usize], shortcut);
            steps.push(first);
        }
        None
    }

    /// The step that nearly all records took from a state.
    fn usual_step(&self, steps: &[Step], state: u32) -> Option<usize> {
        let siblings = std::iter::successors(Some(state as usize), |&step| {
            Some(steps[step].otherwise as usize).filter(|&other| other < steps.len())
        });
        let times = |step: &usize| u64::from(self.by_step[*step].times);
        let all: u64 = siblings.clone().map(|step| times(&step)).sum();
        siblings.max_by_key(times).filter(|step| times(step) >= LEAST_TIMES.into() && 4 * times(step) >= 3 * all)
    }

    /// `None` if the state's first step cannot be bettered.
    fn shortcut(&self, steps: &[Step], state: u32) -> Option<Step> {
        let mut last = self.usual_step(steps, state)?;
        let (mut stretch, mut opens) = (steps[last].stretch.to_vec(), steps[last].opens.to_vec());
        while let (Step { then: Then::Text | Then::SizedText { .. } | Then::Scalar, target: None, next, .. }, habit) =
            (&steps[last], &self.by_step[last])
            && !habit.value_varies
            && stretch.len() < LONGEST_SHORTCUT
            && let Some(following) = self.usual_step(steps, *next)
        {
            stretch.extend_from_slice(&habit.first_value);
            let shifted = |opening: &Opening| Opening { position: opening.position + stretch.len() as u32, ..*opening };
            opens.extend(steps[following].opens.iter().map(shifted));
            stretch.extend_from_slice(&steps[following].stretch);
            last = following;
        }
        let Step { then, target, next, .. } = steps[last];
        (*stretch != *steps[state as usize].stretch).then(|| Step::new(&stretch, opens.into(), then, target, next))
    }
}
