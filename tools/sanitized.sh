#!/usr/bin/env bash
# Runs a command on a build with ASan and UBSan, and fails if any process made a report.
#
#   tools/sanitized.sh FOLDER COMMAND...
#
# Reports go to FOLDER, because a test that expects a failure would take a worker's death for one.
set -euo pipefail
mkdir -p "$1"
reports=$(cd "$1" && pwd)
shift
rm -f "$reports"/report.*

# Python is not built with ASan, whose runtime must load first and find C++'s `throw` beside it.
runtimes="$(c++ -print-file-name=libasan.so) $(c++ -print-file-name=libstdc++.so.6)"
status=0
LD_PRELOAD=$runtimes \
  ASAN_OPTIONS="detect_leaks=0:handle_segv=0:allocator_may_return_null=1:log_path='$reports/report'" \
  UBSAN_OPTIONS="print_stacktrace=1:log_path='$reports/report'" \
  "$@" || status=$?

for report in "$reports"/report.*; do
  [ -e "$report" ] || break
  # Some tests ask for terabytes.
  if grep -v 'WARNING: AddressSanitizer failed to allocate' "$report"; then status=1; fi
done
exit $status
