// A TCP connection whose every step, the name lookup included, ends by one deadline.
#pragma once

#include <netdb.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <condition_variable>
#include <cstring>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>

#include "failure.h"

namespace gemmwise {

using Clock = std::chrono::steady_clock;

inline Failure too_slow() {
  return Failure("no answer in time; check the server, or raise GEMMWISE_NVFUSER_TIMEOUT_MS");
}

struct Lookup {
  ~Lookup() {
    if (addresses) freeaddrinfo(addresses);
  }

  std::mutex mutex;
  std::condition_variable ended;
  bool has_ended = false;
  int error = 0;
  addrinfo* addresses = nullptr;
};

// getaddrinfo takes no timeout, so it runs in a thread that can be left behind.
inline std::shared_ptr<Lookup> look_up(
    const std::string& host, const std::string& port, Clock::time_point deadline) {
  const auto lookup = std::make_shared<Lookup>();
  std::thread([lookup, host, port] {
    addrinfo hints{};
    hints.ai_socktype = SOCK_STREAM;
    addrinfo* addresses = nullptr;
    const int error = getaddrinfo(host.c_str(), port.c_str(), &hints, &addresses);
    const std::lock_guard<std::mutex> lock(lookup->mutex);
    lookup->addresses = addresses;
    lookup->error = error;
    lookup->has_ended = true;
    lookup->ended.notify_one();
  }).detach();

  std::unique_lock<std::mutex> lock(lookup->mutex);
  if (!lookup->ended.wait_until(lock, deadline, [&] { return lookup->has_ended; })) {
    throw too_slow();
  }
  if (lookup->error) throw Failure(gai_strerror(lookup->error));
  return lookup;
}

class Connection {
 public:
  explicit Connection(Clock::time_point deadline) : deadline_(deadline) {}
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection() { close_socket(); }

  void open(const std::string& host, const std::string& port) {
    const auto lookup = look_up(host, port, deadline_);
    int error = 0;
    for (const addrinfo* address = lookup->addresses; address; address = address->ai_next) {
      if ((error = connect_to(*address)) == 0) return;
    }
    throw broken(error);
  }

  void send_all(std::string_view data) {
    while (!data.empty()) {
      wait_for(POLLOUT);
      data.remove_prefix(moved(send(socket_, data.data(), data.size(), MSG_NOSIGNAL)));
    }
  }

  // Appends what has come, and says whether more can.
  bool receive(std::string& data) {
    char buffer[4096];
    wait_for(POLLIN);
    const ssize_t result = recv(socket_, buffer, sizeof buffer, 0);
    data.append(buffer, moved(result));
    return result != 0;
  }

 private:
  static Failure broken(int error) {
    return Failure(std::string(std::strerror(error)) + "; check the URL, or run `gemmwise serve`");
  }

  static size_t moved(ssize_t result) {
    if (result < 0 && errno != EAGAIN && errno != EINTR) throw broken(errno);
    return result < 0 ? 0 : static_cast<size_t>(result);
  }

  int connect_to(const addrinfo& address) {
    close_socket();
    socket_ = socket(address.ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (socket_ < 0) return errno;
    if (connect(socket_, address.ai_addr, address.ai_addrlen) == 0) return 0;
    if (errno != EINPROGRESS && errno != EINTR) return errno;
    wait_for(POLLOUT);
    int error = 0;
    socklen_t size = sizeof error;
    return getsockopt(socket_, SOL_SOCKET, SO_ERROR, &error, &size) == 0 ? error : errno;
  }

  void wait_for(short event) {
    for (;;) {
      const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline_ - Clock::now());
      if (left.count() <= 0) throw too_slow();
      pollfd watched{socket_, event, 0};
      const int ready = poll(&watched, 1, static_cast<int>(left.count()));
      if (ready > 0) return;
      if (ready < 0 && errno != EINTR) throw broken(errno);
    }
  }

  void close_socket() {
    if (socket_ >= 0) close(socket_);
    socket_ = -1;
  }

  Clock::time_point deadline_;
  int socket_ = -1;
};

}  // namespace gemmwise
