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
///         FailedReceipt | RejectedCommit | FailedStatement = "it injects no faults yet",
///         HandlerCommit | HandlerRollback | AbortedTransaction | LostReply = "nor these",
///         HoldLimit = "the store cannot end a frozen attempt's transaction",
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
/// | `JobStore` | `jobs`, `job_crashes` |
/// | `OutboxStore` | `enqueue`, `outbox`, `lines`, `relay` |
/// | `OutboxStore` and `Savepoints` | `enqueue_savepoints` |
/// | `JobStore` and `RecordStore` | `job_retention`, `unsettled` |
/// | `HistoryStore` | `history` |
/// | `JoinStore`, with a [`JoinFixture`](crate::JoinFixture) | `joining`, and with `RecordStore` `joining_forget` |
/// | `BatchStore`, with a [`BatchFixture`](crate::BatchFixture) | `batches`, and with `RecordStore` `batches_forget` |
/// | `JoinStore` and `BatchStore` | `joining_batches` |
///
/// # Modes and drivers
///
/// The cases for duplicates, mismatch, rollback, cancellation, escapes, expiry, savepoints and
/// starting or waking a job have a test for each mode. `execute` and `begin` always run. `execute_in` runs with the group
/// `joining`, `execute_batch` with `batches`, and `job_step` with `jobs`.
///
/// The mode ends the test's name, as in `rollback::an_error_leaves_nothing::execute_in`. Faults
/// come from `JoinFixture::inject_joined` in `execute_in`, from `BatchFixture::inject_in_batch` in
/// `execute_batch`, and otherwise from `Fixture::inject`.
///
/// For one more driver that `execute_in` can join, write one more
/// [`JoinFixture`](crate::JoinFixture), and call `suite!` for it with `only: joining` before
/// `groups`. That makes only the tests which use the caller's transaction.
#[macro_export]
macro_rules! suite {
    (
        $fixture:expr
        $(, only: $only:ident)?
        $(, groups: [$($group:ident),* $(,)?])?
        $(, unsupported: [$($($capability:ident)|+ = $why:literal),* $(,)?])?
        $(,)?
    ) => {
        // A misspelt name must not compile.
        $(#[allow(unused_imports)] use $crate::cases::$only as _;)?
        $($(#[allow(unused_imports)] use $crate::cases::$group as _;)*)?
        $($($(const _: $crate::Capability = $crate::Capability::$capability;)+)*)?

        // A macro can compare two names only by matching one against a rule made from the other.
        // The optional groups that a test needs come as a nested list, such as `(joining (jobs ()))`.
        macro_rules! __idem_test {
            $(
                (new ($only $rest:tt) $name:ident $need:tt $run:tt) => {
                    __idem_test!(($only $rest) $name $need $run);
                };
                (new $groups:tt $name:ident $need:tt $run:tt) => {};
            )?
            (new $groups:tt $name:ident $need:tt $run:tt) => {
                __idem_test!($groups $name $need $run);
            };
            $($($(($groups:tt $name:ident [$capability] $run:tt) => {
                $crate::__ignored!($name, $why);
            };)+)*)?
            ($groups:tt $name:ident [HandlerCommit] $run:tt) => {
                __idem_test!($groups $name [EndedTransaction] $run);
            };
            ($groups:tt $name:ident [HandlerRollback] $run:tt) => {
                __idem_test!($groups $name [EndedTransaction] $run);
            };
            $($((($group $rest:tt) $name:ident $need:tt $run:tt) => {
                __idem_test!($rest $name $need $run);
            };)*)?
            (($unlisted:ident $rest:tt) $name:ident $need:tt $run:tt) => {
                $crate::__ignored!($name, "the backend does not list this optional group");
            };
            (() $name:ident $need:tt ($module:ident $case:ident)) => {
                #[test]
                fn $name() {
                    $crate::cases::$module::run::$case(|| $fixture);
                }
            };
            (() $name:ident $need:tt ($module:ident $case:ident $mode:ident)) => {
                #[test]
                fn $name() {
                    $crate::cases::$module::run::$case($crate::cases::Mode::$mode(), || $fixture);
                }
            };
        }
        $crate::__every_group!();
    };
}

/// Makes a module for a case, with a test for each of its modes.
#[doc(hidden)]
#[macro_export]
macro_rules! __in_modes {
    ([$($mode:ident),*] $groups:tt $module:ident $case:ident $need:tt) => {
        mod $case {
            #[allow(unused_imports)]
            use super::*;
            $($crate::__in_modes!($mode $groups $need ($module $case $mode));)*
        }
    };
    (execute_in $groups:tt $need:tt $run:tt) => {
        __idem_test!(new (joining $groups) execute_in $need $run);
    };
    (execute_batch $groups:tt $need:tt $run:tt) => {
        __idem_test!(new (batches $groups) execute_batch $need $run);
    };
    (job_step $groups:tt $need:tt $run:tt) => {
        __idem_test!(new (jobs $groups) job_step $need $run);
    };
    ($mode:ident $groups:tt $need:tt $run:tt) => {
        __idem_test!(new $groups $mode $need $run);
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
/// Each further list, such as `in [execute, begin] { ... }`, has cases that run once in each of those
/// modes. Their `shop.order` and its like then go through that mode.
///
/// Cases are private functions, so the compiler reports one that is missing from the lists.
macro_rules! cases {
    (required $group:ident $($rest:tt)*) => { cases!(() $group $($rest)*); };
    (optional $group:ident $($rest:tt)*) => { cases!(($group ()) $group $($rest)*); };
    (
        $groups:tt $group:ident for $bound:path { $($case:ident $(needs $need:ident)?),* $(,)? }
        $(in $modes:tt { $($shared:ident $(needs $shared_need:ident)?),* $(,)? })*
    ) => {
        /// Each case, as a function that panics if the backend fails it.
        pub mod run {
            use super::*;

            const _: crate::cases::Listed = crate::cases::Listed::$group;
            $($(const _: crate::Capability = crate::Capability::$need;)?)*
            $($($(const _: crate::Capability = crate::Capability::$shared_need;)?)*)*
            $(
                #[doc = stringify!($case)]
                pub fn $case<F: $bound, Made: Future<Output = crate::Result<F>>>(
                    fixture: impl FnOnce() -> Made + Send + 'static,
                ) {
                    crate::run::case(crate::modes::Mode::execute(), fixture, super::$case);
                }
            )*
            $($(
                #[doc = stringify!($shared)]
                pub fn $shared<F: $bound, Made: Future<Output = crate::Result<F>>>(
                    mode: crate::modes::Mode<F>,
                    fixture: impl FnOnce() -> Made + Send + 'static,
                ) {
                    crate::run::case(mode, fixture, super::$shared);
                }
            )*)*
        }

        #[doc(hidden)]
        #[macro_export]
        macro_rules! $group {
            () => {
                mod $group {
                    #[allow(unused_imports)]
                    use super::*;
                    $(__idem_test!(new $groups $case [$($need)?] ($group $case));)*
                    $($($crate::__in_modes!($modes $groups $group $shared [$($shared_need)?]);)*)*
                }
            };
        }
    };
}
