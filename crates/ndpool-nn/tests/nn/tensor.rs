use crate::support::values;
use ndpool::ndarray::{Array, arr0, s};
use ndpool::{Error, Result, bf16};
use ndpool_nn::{DType, Device, Tensor};

#[test]
fn clones_reshapes_and_idle_moves_share_their_cells() -> Result<()> {
    let cells = vec![bf16::ONE; 6];
    let start = cells.as_ptr();
    let tensor = Tensor::from_vec(cells, &[2, 3])?;
    for other in [tensor.clone(), tensor.reshape(&[6])?, tensor.to_device(&Device::Cpu)?, tensor.to_dtype(DType::BF16)?]
    {
        assert_eq!((other.cells::<bf16>()?.as_ptr(), other.len(), other.device()), (start, 6, Device::Cpu));
    }
    Ok(())
}

#[test]
fn ndarrays_of_any_strides_come_back_equal() -> Result<()> {
    let (array, scalar) = (Array::from_shape_fn((2, 3, 4), |(i, j, k)| (100 * i + 10 * j + k) as f32), arr0(7.0));
    for (why, view) in [
        ("row-major", array.view().into_dyn()),
        ("transposed", array.t().into_dyn()),
        ("reversed, with gaps", array.slice(s![.., ..;-1, ..;2]).into_dyn()),
        ("broadcast", array.broadcast((2, 2, 3, 4)).unwrap().into_dyn()),
        ("empty", array.slice(s![.., ..0, ..]).into_dyn()),
        ("no axes", scalar.view().into_dyn()),
    ] {
        let tensor = Tensor::from_array(&view)?;
        assert_eq!(tensor.to_array::<f32>()?, view, "{why}");
        assert!(tensor.to_array::<f32>()?.is_view(), "{why}");
        assert!(matches!(tensor.to_array::<f64>(), Err(Error::Mismatch(_))), "{why}");
    }
    assert!(matches!(Tensor::from_array(&scalar.broadcast([1 << 60]).unwrap()), Err(Error::OutOfMemory(_))));
    Ok(())
}

#[test]
fn arithmetic_works_in_every_float_type() -> Result<()> {
    for dtype in [DType::F16, DType::BF16, DType::F32, DType::F64] {
        let first = Tensor::from_vec(vec![3i64, -1], &[2])?.to_dtype(dtype)?;
        let second = Tensor::full(0.5, &[2], dtype, &Device::Cpu)?;
        for (got, want) in [
            (first.add(&second)?, [3.5, -0.5]),
            (first.sub(&second)?, [2.5, -1.5]),
            (first.mul(&second)?, [1.5, -0.5]),
            (first.scale(-2.0)?, [-6.0, 2.0]),
        ] {
            assert_eq!((got.dtype(), values(&got)), (dtype, want.into()));
        }
    }
    Ok(())
}
