//! Settings behind a trait that still compare by value, so that a reload can tell what has changed.

use std::any::Any;
use std::fmt::Debug;
use std::ops::Deref;
use std::sync::Arc;

/// Every plain struct of settings has this. It is the base of the traits for links and codecs.
pub trait Settings: Any + Debug + Send + Sync {
    fn as_any(&self) -> &dyn Any;

    fn equals(&self, other: &dyn Any) -> bool;
}

impl<T: Any + Debug + PartialEq + Send + Sync> Settings for T {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}

/// A trait object that can be a field of other settings.
#[derive(Debug)]
pub struct Dynamic<T: ?Sized>(pub Arc<T>);

impl<T: ?Sized> Clone for Dynamic<T> {
    fn clone(&self) -> Self {
        Dynamic(self.0.clone())
    }
}

impl<T: Settings + ?Sized> PartialEq for Dynamic<T> {
    fn eq(&self, other: &Self) -> bool {
        T::equals(self, T::as_any(other))
    }
}

impl<T: ?Sized> Deref for Dynamic<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}
