// A JSON document as its scalars, each under a path such as "/configs/0/runtime_s".
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "failure.h"

namespace gemmwise {

class Json {
 public:
  explicit Json(std::string_view document) : rest_(document) {
    read_value("", 0);
    skip_space();
    if (!rest_.empty()) throw invalid();
  }

  bool has(const std::string& path) const { return scalars_.count(path) != 0; }

  // Escapes other than those of a quote or a backslash are left as they are.
  std::string text(const std::string& path) const {
    const std::string& scalar = at(path);
    if (scalar[0] != '"') throw unusable(path);
    return scalar.substr(1);
  }

  bool flag(const std::string& path) const {
    const std::string& scalar = at(path);
    if (scalar != "true" && scalar != "false") throw unusable(path);
    return scalar == "true";
  }

  long long positive(const std::string& path, long long highest) const {
    const std::string& scalar = at(path);
    const bool is_whole = scalar.size() < 19 && scalar.find_first_not_of("0123456789") == npos;
    const long long number = is_whole ? std::stoll(scalar) : 0;
    if (number < 1 || number > highest) throw unusable(path);
    return number;
  }

 private:
  static constexpr size_t npos = std::string::npos;
  static constexpr size_t longest_path = 256;
  static constexpr int deepest = 16;

  static Failure invalid() { return Failure("the answer is not Gemmwise's JSON"); }

  static Failure unusable(const std::string& path) {
    return Failure("the answer has no usable " + path);
  }

  const std::string& at(const std::string& path) const {
    const auto found = scalars_.find(path);
    if (found == scalars_.end()) throw unusable(path);
    return found->second;
  }

  void read_value(const std::string& path, int depth) {
    if (depth > deepest || path.size() > longest_path) throw invalid();
    if (take('{')) {
      if (take('}')) return;
      do {
        expect('"');
        const std::string name = read_rest_of_string();
        expect(':');
        read_value(path + '/' + name, depth + 1);
      } while (take(','));
      expect('}');
    } else if (take('[')) {
      if (take(']')) return;
      size_t index = 0;
      do {
        read_value(path + '/' + std::to_string(index++), depth + 1);
      } while (take(','));
      expect(']');
    } else {
      scalars_[path] = take('"') ? '"' + read_rest_of_string() : read_word();
    }
  }

  std::string read_rest_of_string() {
    std::string content;
    for (char c = next(); c != '"'; c = next()) {
      if (c == '\\') {
        c = next();
        if (c != '"' && c != '\\') content += '\\';
      }
      content += c;
    }
    return content;
  }

  std::string read_word() {
    const std::string word(rest_.substr(0, rest_.find_first_of(",]} \t\r\n")));
    const bool is_number = !word.empty() && word.find_first_not_of("0123456789+-.eE") == npos;
    if (!is_number && word != "true" && word != "false" && word != "null") throw invalid();
    rest_.remove_prefix(word.size());
    return word;
  }

  char next() {
    if (rest_.empty()) throw invalid();
    const char c = rest_.front();
    rest_.remove_prefix(1);
    return c;
  }

  void skip_space() {
    while (!rest_.empty() && std::string_view(" \t\r\n").find(rest_.front()) != npos) next();
  }

  bool take(char wanted) {
    skip_space();
    return !rest_.empty() && rest_.front() == wanted && next();
  }

  void expect(char wanted) {
    if (!take(wanted)) throw invalid();
  }

  std::string_view rest_;
  std::map<std::string, std::string> scalars_;
};

}  // namespace gemmwise
