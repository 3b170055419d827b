//! Containers on storage that the caller chooses.

mod list;
mod ring;
mod table;

use core::ops::DerefMut;

pub(crate) use list::List;
pub use ring::Ring;
pub(crate) use table::Room;
pub use table::{Handle, Table};

use crate::{Full, Held};

/// What one item of a container counts against a limit.
#[inline]
pub(crate) fn item_cost<T: Held, S: Storage>() -> usize {
    if !S::NOMINAL_COSTS {
        return size_of::<T>();
    }
    debug_assert!(
        size_of::<T>() <= T::nominal_bytes(),
        "{} has outgrown its cost",
        core::any::type_name::<T>()
    );
    T::nominal_bytes()
}

/// A family of buffers. Every operator takes one as a type parameter.
///
/// [`Inline`] needs no allocator. A caller that has one can implement this over a growable vector;
/// the operators then keep within the limit in bytes that they are given.
pub trait Storage {
    /// The most items that one buffer can ever hold.
    const CAPACITY: usize;
    /// Whether an item counts against a limit with its [`Held::nominal_bytes`], and not with its size.
    /// Limits then act alike on every processor and in every release, so that a record of the input
    /// can stand in for saved state. The nominal costs assume buffers that are three words each.
    const NOMINAL_COSTS: bool = false;
    /// A buffer of `T`.
    type Buffer<T>: Buffer<T>;
}

/// The few things that the containers need of a vector.
pub trait Buffer<T>: Default + DerefMut<Target = [T]> {
    /// Asks for room for exactly `capacity` items, which is never less than the length.
    fn set_capacity(&mut self, capacity: usize);
    /// Appends an item.
    fn push(&mut self, item: T) -> Result<(), Full<T>>;
    /// Drops the items from `len` on.
    fn truncate(&mut self, len: usize);
}

/// Storage in `heapless` vectors of `N` items each.
///
/// The one `N` sizes every level of an operator, so a [`Window`](crate::window::Window) takes megabytes
/// at 16. The types in [`firmware`](crate::firmware) have a capacity for each level instead.
#[derive(Clone, Copy, Debug, Default)]
pub struct Inline<const N: usize>;

impl<const N: usize> Storage for Inline<N> {
    const CAPACITY: usize = N;
    type Buffer<T> = heapless::Vec<T, N>;
}

impl<T, const N: usize> Buffer<T> for heapless::Vec<T, N> {
    fn set_capacity(&mut self, _: usize) {}

    fn push(&mut self, item: T) -> Result<(), Full<T>> {
        heapless::Vec::push(self, item).map_err(Full)
    }

    fn truncate(&mut self, len: usize) {
        heapless::Vec::truncate(self, len);
    }
}
