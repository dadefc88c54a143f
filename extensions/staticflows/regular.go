package staticflows

import (
	"bytes"
	"strings"
	"unique"
)

// readRegular reads a file that is laid out as the sample is, as most long ones are, many times faster
// than the YAML library can. It reports false for anything else, faults included, and so decides nothing
// that the library would decide otherwise.
func readRegular(data []byte) (entries []entry, ok bool) {
	entries = make([]entry, 0, min(bytes.Count(data, []byte("\n- "))+1, len(data)/len("- bridge: b\n  flow: f")))
	var sawEachPort bool
	number := 0
	for line := range bytes.Lines(data) {
		number++
		line = bytes.TrimSuffix(bytes.TrimSuffix(line, []byte("\n")), []byte("\r"))
		if len(line) == 0 || line[0] == '#' && !bytes.ContainsFunc(line, func(r rune) bool { return r < ' ' || r > '~' }) {
			continue
		}
		if bytes.HasPrefix(line, []byte("- ")) {
			entries, sawEachPort = append(entries, entry{}), false
		} else if !bytes.HasPrefix(line, []byte("  ")) || len(entries) == 0 {
			return nil, false
		}
		key, value, _ := bytes.Cut(line[2:], []byte(": "))
		switch e := &entries[len(entries)-1]; {
		case !isBare(value):
			return nil, false
		case string(key) == "bridge" && e.bridge == "":
			e.bridge = unique.Make(string(value)).Value()
		case string(key) == "flow" && e.text == "":
			e.text, e.line = string(value), number
		case string(key) == "each_port" && !sawEachPort && (string(value) == "true" || string(value) == "false"):
			e.eachPort, sawEachPort = string(value) == "true", true
		default:
			return nil, false
		}
	}
	for _, e := range entries {
		if e.bridge == "" || e.text == "" {
			return nil, false
		}
	}
	return entries, len(entries) > 0
}

// isBare reports whether YAML takes a value as it stands: it starts with a letter, has only single spaces,
// and has nothing that starts a comment or ends a key.
func isBare(value []byte) bool {
	if len(value) == 0 || value[0]|0x20 < 'a' || value[0]|0x20 > 'z' {
		return false
	}
	var last byte
	for _, c := range value {
		if c < ' ' || c > '~' || c == '#' || c == ' ' && (last == ' ' || last == ':') {
			return false
		}
		last = c
	}
	return !strings.ContainsRune(" :", rune(last))
}
