//! Pooling layers and a reverse-mode graph, for training without a framework.
//!
//! A [`Pooling`] layer runs any [`ndpool::Pool`], whose axes say where the channels are. [`Sequential`] chains
//! [`Layer`]s, and a [`Graph`] differentiates pipelines that branch. The feature `gpu` adds a [`Device`] for the GPU.
//!
//! ```
//! use ndpool::{Pool, Window};
//! use ndpool_nn::{Flatten, Layer, Mode, Pooling, Sequential, Tensor};
//!
//! let pool = Pool::max(Window::sliding([2, 2])).axes([2, 3]);
//! let mut head = Sequential::new().then(Pooling::new(pool)).then(Flatten::new(1, -1));
//!
//! let image = Tensor::from_vec(vec![1.0f32, 5.0, 4.0, 2.0], &[1, 1, 2, 2])?;
//! let features = head.forward(&image, Mode::Training)?;
//! assert_eq!(features.shape(), [1, 1]);
//! assert_eq!(*head.backward(&features)?.cells::<f32>()?, [0.0, 5.0, 0.0, 0.0]);
//! # Ok::<(), ndpool::Error>(())
//! ```

#![deny(unsafe_code)]

mod backend;
mod call;
mod device;
mod dtype;
mod error;
mod graph;
mod layers;
mod operands;
mod operator;
mod tensor;

#[cfg(feature = "gpu")]
pub use backend::gpu::{Fallback, GpuDevice};
pub use device::Device;
pub use dtype::{Cell, DType};
pub use graph::{Graph, NodeId};
pub use layers::{Flatten, Layer, Mode, Pooling, Reshape, Sequential, Unpooling};
pub use operands::Operands;
pub use tensor::Tensor;
