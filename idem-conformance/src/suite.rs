//! The macros that turn groups of cases into tests.

/// Makes a `#[test]` for every case, in one module for each group.
///
/// | argument | meaning |
/// |---|---|
/// | first | An expression whose future gives a new [`Fixture`](crate::Fixture), in a [`Result`](crate::Result). Each case evaluates it, inside a Tokio runtime. |
/// | `groups: [savepoints, sweep]` | The optional groups whose traits the store implements. The tests of the others are ignored. |
/// | `unsupported: [Clock = "why"]` | Each [`Capability`](crate::Capability) that the backend lacks, with `\|` between those that share a reason. The tests that need it are ignored, with that reason. |
///
/// The last two may be left out. To run the suite under several configurations, call it once in a
/// module for each.
///
/// # A store with only the base trait
///
/// List no groups. This is the call for a fixture with only the required methods:
///
/// ```
/// idem_conformance::suite!(
///     new_database(),
///     unsupported: [
///         Clock | Crash = "the fixture has no such hook yet",
///         FailedReceipt | RejectedCommit | FailedStatement | EndedTransaction = "it has no faults",
///     ],
/// );
/// # fn main() {}
/// ```
///
/// # The optional groups
///
/// | the store implements | groups |
/// |---|---|
/// | `Claim::may_share`, by sharing commits | `sharing` |
/// | `Savepoints` | `savepoints` |
/// | `RecordStore` | `sweep`, `erase`, `listing`, `forget` |
/// | `JobStore` | `jobs` |
/// | `OutboxStore` | `enqueue`, `outbox`, `lines`, `relay` |
/// | `OutboxStore` and `Savepoints` | `enqueue_savepoints` |
/// | `JobStore` and `RecordStore` | `job_retention` |
/// | `JobStore` and `OutboxStore` | `job_crashes` |
/// | `JobStore`, `OutboxStore` and `RecordStore` | `unsettled` |
/// | `JoinStore`, with a [`JoinFixture`](crate::JoinFixture) | `joining`, and with `RecordStore` `joining_forget` |
/// | `BatchStore`, with a [`BatchFixture`](crate::BatchFixture) | `batches`, and with `RecordStore` `batches_forget` |
/// | `JoinStore` and `BatchStore` | `joining_batches` |
#[macro_export]
macro_rules! suite {
    (
        $fixture:expr
        $(, groups: [$($group:ident),* $(,)?])?
        $(, unsupported: [$($($capability:ident)|+ = $why:literal),* $(,)?])?
        $(,)?
    ) => {
        // A misspelt name must not compile.
        $($(#[allow(unused_imports)] use $crate::cases::$group as _;)*)?
        $($($(const _: $crate::Capability = $crate::Capability::$capability;)+)*)?

        // A macro can compare two names only by matching one against a rule made from the other.
        macro_rules! __idem_test {
            $($($(($kind:ident $module:ident $case:ident [$capability]) => {
                $crate::__ignored!($case, $why);
            };)+)*)?
            $($((optional $group $case:ident $need:tt) => {
                __idem_test!(required $group $case $need);
            };)*)?
            (optional $module:ident $case:ident $need:tt) => {
                $crate::__ignored!($case, "the backend does not list this optional group");
            };
            (required $module:ident $case:ident $need:tt) => {
                #[test]
                fn $case() {
                    $crate::cases::$module::run::$case(|| $fixture);
                }
            };
        }
        $crate::__every_group!();
    };
}

/// A test that is reported as ignored, and fails if it is run anyway.
#[doc(hidden)]
#[macro_export]
macro_rules! __ignored {
    ($case:ident, $why:literal) => {
        #[test]
        #[ignore = $why]
        fn $case() {
            ::core::panic!("not supported: {}", $why);
        }
    };
}

/// Lists the groups. It does not declare their modules, since rustfmt would not find them.
macro_rules! groups {
    ($($group:ident,)* ; not in the suite: $($apart:ident),*) => {
        /// `cases!` names its own group here, so one that is left out does not compile.
        #[allow(non_camel_case_types)]
        enum Listed { $($group,)* $($apart),* }

        #[doc(hidden)]
        #[macro_export]
        macro_rules! __every_group {
            () => { $($crate::$group!();)* };
        }
    };
}

/// Lists a file's cases: `required` or `optional`, the file's name, the bound on its fixture, and
/// each case with the capability that it `needs`, if any.
///
/// Cases are private functions, so the compiler reports one that is missing from the list.
macro_rules! cases {
    ($kind:ident $group:ident for $bound:path { $($case:ident $(needs $need:ident)?),* $(,)? }) => {
        /// Each case, as a function that panics if the backend fails it.
        pub mod run {
            use super::*;

            const _: crate::cases::Listed = crate::cases::Listed::$group;
            $($(const _: crate::Capability = crate::Capability::$need;)?)*
            $(
                #[doc = stringify!($case)]
                pub fn $case<F: $bound, Made: Future<Output = crate::Result<F>>>(
                    fixture: impl FnOnce() -> Made + Send + 'static,
                ) {
                    crate::run::case(fixture, super::$case);
                }
            )*
        }

        #[doc(hidden)]
        #[macro_export]
        macro_rules! $group {
            () => {
                mod $group {
                    #[allow(unused_imports)]
                    use super::*;
                    $(__idem_test!($kind $group $case [$($need)?]);)*
                }
            };
        }
    };
}
