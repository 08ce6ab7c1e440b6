//! Compiles the Rust snippets of the README and docs/, as doctests.

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {$(
        #[doc = include_str!(concat!("../", $path))]
        mod $name {}
    )*};
}

pages! {
    readme: "README.md",
    contract: "docs/contract.md",
    fingerprints: "docs/fingerprints.md",
    postgres: "docs/postgres.md",
    sqlite: "docs/sqlite.md",
    writing_a_backend: "docs/writing-a-backend.md",
}
