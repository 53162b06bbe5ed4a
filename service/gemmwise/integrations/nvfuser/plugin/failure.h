// Why nvFuser keeps its own parameters, and how the user hears of it.
#pragma once

#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include <ctime>
#include <stdexcept>
#include <string>

namespace gemmwise {

struct Failure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The server works, but has no answer to this question.
struct Refusal : Failure {
  using Failure::Failure;
};

// One line on stderr, which may be a pipe that nobody reads any more.
inline void warn(const std::string& cause) {
  constexpr size_t longest = 500;
  std::string line = "Gemmwise: nvFuser keeps its own matmul parameters: ";
  for (char c : cause.substr(0, longest)) line += c >= ' ' && c <= '~' ? c : '?';
  line += '\n';

  sigset_t broken_pipe, before, pending;
  sigemptyset(&broken_pipe);
  sigaddset(&broken_pipe, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &broken_pipe, &before);
  sigpending(&pending);
  if (write(STDERR_FILENO, line.data(), line.size()) < 0 && !sigismember(&pending, SIGPIPE)) {
    const timespec no_wait{};
    sigtimedwait(&broken_pipe, nullptr, &no_wait);
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

}  // namespace gemmwise
