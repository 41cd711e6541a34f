//! Functions on arrays, which have one dimension and start at 1.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, UInt32Array};
use arrow::compute::{interleave, take};
use arrow::datatypes::DataType;
use arrow::row::{Row, Rows};

use super::kernel::Parameter::{Array as AnyArray, Element};
use super::kernel::{Call, Function, Parameter};
use super::values::{List, ListBounds, Read, Write, collect, element_range, map_elements};
use super::{Registry, keys, output};
use crate::sql::Type;
use crate::sql::error::{Computed, unsupported};
use crate::sql::governor::check_size;

/// An array argument, or a single value taken as an array of one element.
struct Operand<'a> {
    lists: Option<&'a ListArray>,
    elements: &'a ArrayRef,
    mask: usize,
}

impl<'a> Operand<'a> {
    fn lists(call: &'a Call, index: usize) -> Self {
        let lists = call.arguments[index].array.as_list();
        Self { lists: Some(lists), elements: lists.values(), mask: call.arguments[index].mask }
    }

    fn values(call: &'a Call, index: usize) -> Self {
        Self { lists: None, elements: &call.arguments[index].array, mask: call.arguments[index].mask }
    }

    fn range(&self, row: usize) -> Option<Range<usize>> {
        let row = row & self.mask;
        self.lists.map_or(Some(row..row + 1), |lists| element_range(lists, row))
    }
}

/// An operand whose elements can be compared with those of another.
struct Keyed<'a> {
    operand: Operand<'a>,
    keys: Rows,
}

impl<'a> Keyed<'a> {
    fn new(call: &'a Call, index: usize, operand: fn(&'a Call, usize) -> Operand<'a>) -> Computed<Self> {
        let operand = operand(call, index);
        let kind = &call.context.types[index];
        let element = operand.lists.and(kind.element()).unwrap_or(kind);
        Ok(Self { keys: keys::rows(&[keys::keys(operand.elements, element)?])?, operand })
    }

    /// `None` for a NULL.
    fn key(&self, index: usize) -> Option<&[u8]> {
        self.operand.elements.is_valid(index).then(|| Row::data(&self.keys.row(index)))
    }

    fn of_row(&self, row: usize) -> Option<impl Iterator<Item = Option<&[u8]>> + Clone> {
        Some(self.operand.range(row)?.map(|index| self.key(index)))
    }

    fn only(&self, row: usize) -> Option<&[u8]> {
        self.key(row & self.operand.mask)
    }
}

/// Makes each row's array out of the operands' elements, each named by its operand and its index there.
fn assemble<P: IntoIterator<Item = (usize, usize)>>(
    call: &Call,
    operands: &[&Operand],
    pick: impl Fn(usize) -> Option<P>,
) -> Computed<ArrayRef> {
    let mut bounds = ListBounds::new();
    let mut picks = Vec::new();
    for row in 0..call.rows {
        let before = picks.len();
        match pick(row) {
            Some(own) => {
                picks.extend(own);
                bounds.push(picks.len() - before)?;
            }
            None => bounds.push_null(),
        }
    }
    // One long element may be picked many times.
    if operands.iter().all(|operand| operand.elements.data_type() == &DataType::Utf8) {
        let length =
            |(source, index): &(usize, usize)| operands[*source].elements.as_string::<i32>().value_length(*index);
        check_size(picks.iter().map(|pick| length(pick) as usize).sum())?;
    }
    let sources: Vec<&dyn Array> = operands.iter().map(|operand| operand.elements.as_ref()).collect();
    Ok(bounds.finish(interleave(&sources, &picks)?))
}

/// A NULL array counts as an empty one, unless all are.
fn concatenate(call: &Call, operands: &[Operand]) -> Computed<ArrayRef> {
    assemble(call, &operands.iter().collect::<Vec<_>>(), |row| {
        let ranges = operands.iter().map(move |operand| operand.range(row)).enumerate();
        let picks = ranges.clone().flat_map(|(source, range)| range.unwrap_or(0..0).map(move |index| (source, index)));
        ranges.clone().any(|(_, range)| range.is_some()).then_some(picks)
    })
}

fn integer_at(call: &Call, index: usize, row: usize) -> Option<i32> {
    i32::read(&call.arguments[index].array.as_primitive(), row & call.arguments[index].mask)
}

fn per_row<T: Write>(call: &Call, compute: impl Fn(usize) -> Option<T>) -> Computed<ArrayRef> {
    collect((0..call.rows).map(|row| Ok(compute(row))))
}

fn length_of(call: &Call, row: usize) -> Option<i32> {
    Some(Operand::lists(call, 0).range(row)?.len() as i32)
}

/// An empty array has no dimension at all.
fn length_of_dimension(call: &Call, row: usize) -> Option<i32> {
    length_of(call, row).filter(|length| *length > 0 && integer_at(call, 1, row) == Some(1))
}

fn subscript(call: &Call) -> Computed<ArrayRef> {
    let lists = Operand::lists(call, 0);
    let index = |row| lists.range(row)?.nth(usize::try_from(integer_at(call, 1, row)?).ok()?.checked_sub(1)?);
    let indexes: UInt32Array = (0..call.rows).map(|row| index(row).map(|index| index as u32)).collect();
    Ok(take(lists.elements, &indexes, None)?)
}

fn slice(call: &Call) -> Computed<ArrayRef> {
    let lists = Operand::lists(call, 0);
    assemble(call, &[&lists], |row| {
        let first = integer_at(call, 1, row)?.max(1) as usize;
        let last = integer_at(call, 2, row)?.max(0) as usize;
        Some(lists.range(row)?.take(last).skip(first - 1).map(|index| (0, index)))
    })
}

/// With `every`, whether the second has only elements of the first. Otherwise, whether it has any.
fn contains(call: &Call, [whole, part]: [usize; 2], every: bool) -> Computed<ArrayRef> {
    let whole = Keyed::new(call, whole, Operand::lists)?;
    let part = Keyed::new(call, part, Operand::lists)?;
    per_row(call, |row| {
        let own: std::collections::HashSet<&[u8]> = whole.of_row(row)?.flatten().collect();
        let mut found = part.of_row(row)?.map(|key| key.is_some_and(|key| own.contains(key)));
        Some(if every { found.all(|found| found) } else { found.any(|found| found) })
    })
}

/// Calls `compute` with the places at which each row's array has the second argument.
fn on_places<T: Write>(call: &Call, compute: impl Fn(Vec<i32>) -> Option<T>) -> Computed<ArrayRef> {
    let lists = Keyed::new(call, 0, Operand::lists)?;
    let wanted = Keyed::new(call, 1, Operand::values)?;
    per_row(call, |row| {
        compute(
            lists.of_row(row)?.zip(1..).filter(|(key, _)| *key == wanted.only(row)).map(|(_, place)| place).collect(),
        )
    })
}

/// With no third argument, the elements that equal the second are left out.
fn replace(call: &Call) -> Computed<ArrayRef> {
    let lists = Keyed::new(call, 0, Operand::lists)?;
    let old = Keyed::new(call, 1, Operand::values)?;
    let new = Operand::values(call, call.arguments.len() - 1);
    assemble(call, &[&lists.operand, &new], |row| {
        let replacement = (call.arguments.len() > 2).then_some((1, row & new.mask));
        let pick = |index| if lists.key(index) == old.only(row) { replacement } else { Some((0, index)) };
        Some(lists.operand.range(row)?.filter_map(pick).collect::<Vec<_>>())
    })
}

fn to_string(call: &Call) -> Computed<ArrayRef> {
    let element = call.context.types[0].element().unwrap_or(&Type::Text);
    let lists = map_elements(&call.array(0)?, |elements| output::texts(elements, element, &call.context.zone))?;
    let text = |index: usize, row: usize| {
        let argument = call.arguments.get(index)?;
        <&str>::read(&argument.array.as_string(), row & argument.mask)
    };
    let source = List::<Option<&str>>::source(&lists);
    collect((0..call.rows).map(|row| {
        let Some((List(elements), separator)) = List::<Option<&str>>::read(&source, row).zip(text(1, row)) else {
            return Ok(None);
        };
        let texts: Vec<Option<&str>> = elements.into_iter().map(|element| element.or(text(2, row))).collect();
        super::text::joined(&texts, separator).map(Some)
    }))
}

/// Its further arguments say whether it descends, and whether NULLs come first.
fn sort(call: &Call) -> Computed<ArrayRef> {
    let lists = Keyed::new(call, 0, Operand::lists)?;
    assemble(call, &[&lists.operand], |row| {
        let flag = |index: usize, default: bool| {
            call.arguments
                .get(index)
                .map_or(Some(default), |flags| bool::read(&flags.array.as_boolean(), row & flags.mask))
        };
        let descends = flag(1, false)?;
        let nulls_are_least = flag(2, descends)? != descends;
        let mut indexes: Vec<usize> = lists.operand.range(row)?.collect();
        indexes.sort_by_key(|index| (lists.key(*index).is_some() == nulls_are_least, lists.key(*index)));
        if descends {
            indexes.reverse();
        }
        Some(indexes.into_iter().map(|index| (0, index)))
    })
}

/// How many of the sorted bounds the operand reaches.
fn width_bucket(call: &Call) -> Computed<ArrayRef> {
    let operands = Keyed::new(call, 0, Operand::values)?;
    let bounds = Keyed::new(call, 1, Operand::lists)?;
    collect((0..call.rows).map(|row| {
        let Some((operand, bounds)) = operands.only(row).zip(bounds.of_row(row)) else { return Ok(None) };
        let bounds: Option<Vec<&[u8]>> = bounds.collect();
        let bounds = bounds.filter(|bounds| bounds.is_sorted());
        let bounds = bounds
            .ok_or_else(|| unsupported("thresholds that are out of order or NULL", "sort them, and leave NULL out"))?;
        Ok(Some(bounds.partition_point(|bound| *bound <= operand) as i32))
    }))
}

/// `ANY` of a comparison, from the orders for which the third argument has a sign: `<`, `=` or `>`.
fn compares_with_any(call: &Call) -> Computed<ArrayRef> {
    let values = Keyed::new(call, 0, Operand::values)?;
    let lists = Keyed::new(call, 1, Operand::lists)?;
    let signs = call.arguments[2].array.as_string::<i32>().value(0);
    let holds = ['<', '=', '>'].map(|sign| signs.contains(sign));
    per_row(call, |row| {
        any(lists.of_row(row)?.map(|key| Some(holds[(values.only(row)?.cmp(key?) as i8 + 1) as usize])))
    })
}

/// `OR` over verdicts that may be NULL.
pub fn any(verdicts: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    let mut result = Some(false);
    for verdict in verdicts {
        match verdict {
            Some(true) => return verdict,
            Some(false) => {}
            None => result = None,
        }
    }
    result
}

pub fn register(registry: &mut Registry) {
    let integer = || Parameter::from(Type::Int4);
    let text = || Parameter::from(Type::Text);
    let joins = [
        Function::new("array_cat", vec![AnyArray, AnyArray], AnyArray, |call| {
            concatenate(call, &[Operand::lists(call, 0), Operand::lists(call, 1)])
        }),
        Function::new("array_append", vec![AnyArray, Element], AnyArray, |call| {
            concatenate(call, &[Operand::lists(call, 0), Operand::values(call, 1)])
        }),
        Function::new("array_prepend", vec![Element, AnyArray], AnyArray, |call| {
            concatenate(call, &[Operand::values(call, 0), Operand::lists(call, 1)])
        }),
    ];
    registry.add(joins);
    registry.add([
        Function::new("cardinality", vec![AnyArray], Type::Int4, |call| per_row(call, |row| length_of(call, row))),
        Function::new("array_ndims", vec![AnyArray], Type::Int4, |call| {
            per_row(call, |row| (length_of(call, row)? > 0).then_some(1))
        }),
        Function::new("array_dims", vec![AnyArray], Type::Text, |call| {
            per_row(call, |row| length_of(call, row).filter(|length| *length > 0).map(|length| format!("[1:{length}]")))
        }),
        Function::new("array_length", vec![AnyArray, integer()], Type::Int4, |call| {
            per_row(call, |row| length_of_dimension(call, row))
        }),
        Function::new("array_upper", vec![AnyArray, integer()], Type::Int4, |call| {
            per_row(call, |row| length_of_dimension(call, row))
        }),
        Function::new("array_lower", vec![AnyArray, integer()], Type::Int4, |call| {
            per_row(call, |row| length_of_dimension(call, row).map(|_| 1))
        }),
        Function::new("unnest", vec![AnyArray], AnyArray, |call| call.array(0)).returning_set(),
        Function::new("generate_subscripts", vec![AnyArray, integer()], Type::Int4.array(), |call| {
            per_row(call, |row| length_of_dimension(call, row).map(|length| (1..=length).collect::<List<i32>>()))
        })
        .returning_set(),
    ]);
    let with_types = [
        Function::new("@>", vec![AnyArray, AnyArray], Type::Bool, |call| contains(call, [0, 1], true)),
        Function::new("<@", vec![AnyArray, AnyArray], Type::Bool, |call| contains(call, [1, 0], true)),
        Function::new("&&", vec![AnyArray, AnyArray], Type::Bool, |call| contains(call, [0, 1], false)),
        Function::new("array_position", vec![AnyArray, Element], Type::Int4, |call| {
            on_places(call, |places| places.first().copied())
        }),
        Function::new("array_positions", vec![AnyArray, Element], Type::Int4.array(), |call| {
            on_places(call, |places| Some(List(places)))
        }),
        Function::new("array_sort", vec![AnyArray], AnyArray, sort),
        Function::new("array_sort", vec![AnyArray, Type::Bool.into()], AnyArray, sort),
        Function::new("array_sort", vec![AnyArray, Type::Bool.into(), Type::Bool.into()], AnyArray, sort),
        Function::new("array_remove", vec![AnyArray, Element], AnyArray, replace),
        Function::new("array_replace", vec![AnyArray, Element, Element], AnyArray, replace),
        Function::new("array_to_string", vec![AnyArray, text()], Type::Text, to_string),
        Function::new("array_to_string", vec![AnyArray, text(), text()], Type::Text, to_string),
        Function::new("width_bucket", vec![Element, AnyArray], Type::Int4, width_bucket),
    ];
    registry.add(with_types.map(Function::with_context));
    let internal = [
        Function::untyped("array", |call| {
            concatenate(call, &(0..call.arguments.len()).map(|index| Operand::values(call, index)).collect::<Vec<_>>())
        }),
        Function::untyped("subscript", subscript),
        Function::untyped("slice", slice),
        Function::untyped("ordinals", |call| {
            let lengths = |row| {
                (0..call.arguments.len()).filter_map(move |index| Some(Operand::lists(call, index).range(row)?.len()))
            };
            per_row(call, |row| Some((1..=lengths(row).max()? as i64).collect::<List<i64>>()))
        }),
        Function::untyped("compares_with_any", compares_with_any).with_context(),
    ];
    registry.add_internal(internal.map(Function::harmless));
}
