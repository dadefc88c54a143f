package extbus

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"unicode/utf16"
	"unicode/utf8"
)

// maxEntriesSize leaves half of the server's column to the agent.
const maxEntriesSize = 2048

// Entries is what extensions add to the reported state, by key. It is not changed once it has been handed out.
type Entries map[string]json.RawMessage

// SetReported implements rpc.Bus.
func (b *Bus) SetReported(key string, value json.RawMessage) error {
	b.entriesMu.Lock()
	defer b.entriesMu.Unlock()
	if bytes.Equal(value, b.entries[key]) {
		return nil
	}
	next := maps.Clone(b.entries)
	next[key] = bytes.Clone(value)
	if len(value) == 0 {
		delete(next, key)
	}
	if err := b.checkEntries(key, next); err != nil {
		return fmt.Errorf("reported entry %.100q: %w", key, err)
	}
	b.entries = next
	if b.opts.OnEntries != nil {
		b.opts.OnEntries(next)
	}
	return nil
}

func (b *Bus) checkEntries(key string, all Entries) error {
	text, err := json.Marshal(all)
	switch {
	case key == "":
		return errors.New("it needs a key")
	case b.opts.IsOwnKey != nil && b.opts.IsOwnKey(key):
		return errors.New("the key is the agent's own; choose another")
	case err != nil || !utf8.Valid(text):
		return errors.New("the value is not JSON")
	case StoredSize(text) > maxEntriesSize:
		return fmt.Errorf("the entries of all extensions would be over the limit of %d bytes; shorten it", maxEntriesSize)
	}
	return nil
}

// StoredSize is about the length of compact JSON once Python has written it anew, with a space after each separator
// and with all but ASCII escaped. It errs on the high side.
func StoredSize(text []byte) int {
	size := 0
	for _, r := range string(text) {
		switch {
		case r == ',' || r == ':':
			size += len(", ")
		case r > '~':
			size += len(`\u0000`) * utf16.RuneLen(r)
		default:
			size++
		}
	}
	return size
}
