"""BLAS, LAPACK and the OpenMP runtimes under them."""

from probes.registry.pack import Message, NativeLibrary, Pack

BLAS = "BLAS"
_ROUTINE = r"^(?:f2py_rout__f\w+?_|scipy_)?(?:cblas_)?([sdcz][a-z0-9]{3,6}?)(?:_?64)?_*$"

PACK = Pack(
    native_libraries=(
        # scipy's wrappers work out pointers of their own.
        NativeLibrary(BLAS, r"^_f(blas|lapack)\.", routine=_ROUTINE),
        NativeLibrary("OpenMP", r"^lib(gomp|omp|iomp5)\b", always_has_pool=True),
        NativeLibrary(
            BLAS,
            r"blas|lapack|libmkl|libblis|atlas|libgfortran",
            only_uses_pointers=True,
            routine=_ROUTINE,
        ),
    ),
    idle_symbols=("__kmp", "blas_thread_server", "tbb"),
    lock_symbols=("omp_set_lock", "omp_set_nest_lock", "GOMP_critical"),
    messages=(
        Message("no-memory", r"OpenBLAS\b.{0,9} Memory allocation (still )?failed"),
        Message("no-memory", r"libgomp: Out of memory"),
        Message("no-memory", r"malloc\(\) returned NULL"),
    ),
)
