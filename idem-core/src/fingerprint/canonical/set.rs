//! Collections whose order is an accident. serde shows a set as it shows a `Vec`, so only the name of its type tells.

use super::writer::{Parts, Step, Writer};

const UNORDERED_TYPES: [&str; 3] = ["HashSet", "DashSet", "BinaryHeap"];
/// The modules of those types' iterators. `serde_with` and `serialize_with` functions pass an
/// iterator in place of the collection.
const UNORDERED_MODULES: [&str; 3] =
    ["std::collections::hash::", "hashbrown::", "alloc::collections::binary_heap::"];
/// Iterator adapters, each of which is unordered if the iterator that it wraps is.
const ADAPTERS: [&str; 5] = ["Map", "Cloned", "Copied", "Filter", "FilterMap"];

/// How to arrange the elements of sets.
#[derive(Clone, Copy, Default)]
pub(crate) enum Order {
    /// By their canonical bytes.
    #[default]
    Sorted,
    /// One of the value's [`Form::orders`](super::Form::orders). Zero is the order as iterated.
    Nth(usize),
}

/// Splits a type's name into its path and its parameters, and drops any leading `&`. A slice's path
/// is empty.
#[inline]
pub(crate) fn split_type(name: &str) -> (&str, &str) {
    let name = name.trim_start_matches('&');
    let end = name.bytes().position(|byte| matches!(byte, b'<' | b'[' | b'(' | b','));
    end.map_or((name, ""), |end| (&name[..end], &name[end + 1..]))
}

#[inline]
pub(super) fn is_unordered(type_name: &str) -> bool {
    let plain = type_name.trim_start_matches('&');
    if plain.starts_with("alloc::vec::Vec<") || plain.starts_with('[') {
        return false;
    }
    let (path, parameters) = split_type(type_name);
    let name = path.rsplit(':').next().unwrap_or(path);
    if path.starts_with("core::iter::") && ADAPTERS.contains(&name) {
        return is_unordered(parameters);
    }
    UNORDERED_TYPES.contains(&name) || UNORDERED_MODULES.iter().any(|it| path.starts_with(it))
}

impl Writer {
    pub(super) fn arrange_set(&mut self, set: Parts) -> Step {
        self.check_running()?;
        let (out, elements) = (&self.out, &mut self.parts[set.first..]);
        self.orders = (2..=elements.len()).fold(self.orders, usize::saturating_mul);
        match &mut self.order {
            Order::Sorted => {
                elements.sort_unstable_by_key(|element| &out[element.start..element.end])
            }
            Order::Nth(rest) => {
                for last in 1..elements.len() {
                    elements.swap(last, last - *rest % (last + 1));
                    *rest /= last + 1;
                }
            }
        }
        self.rewrite(set);
        self.parts.truncate(set.first);
        Ok(())
    }
}
