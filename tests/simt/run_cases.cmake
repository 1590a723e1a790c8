# Has the harness judge LIBRARY on the cases that match FILTER, and wants its exit status to be WANT.

file(REMOVE_RECURSE "${OUT}")
file(MAKE_DIRECTORY "${OUT}/no-baselines")
execute_process(
  COMMAND "${GUARDBIT}" run "${CMAKE_CURRENT_LIST_DIR}/cases" --device cpu --load "${LIBRARY}"
          --tier "${TIER}" --seed 0 --filter "${FILTER}"
          --baselines "${OUT}/no-baselines" --out "${OUT}"
  RESULT_VARIABLE status)
if(NOT status STREQUAL WANT)
  message(FATAL_ERROR "guardbit run should exit with ${WANT}, but gave ${status}")
endif()
