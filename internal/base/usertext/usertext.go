// Package usertext helps to read what people type and editors save.
package usertext

import (
	"bytes"
	"encoding/binary"
	"errors"
	"strings"
	"unicode/utf16"
)

// Decode returns a text file as UTF-8 with LF line ends and no byte order mark. It accepts UTF-16, as
// Notepad and PowerShell write it. Bytes of a legacy code page are left for the caller to judge.
func Decode(data []byte) (string, error) {
	var order binary.ByteOrder
	switch {
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}), len(data) > 1 && data[0] != 0 && data[1] == 0:
		order = binary.LittleEndian
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}), len(data) > 1 && data[0] == 0 && data[1] != 0:
		order = binary.BigEndian
	}
	text := string(data)
	if order != nil {
		if len(data)%2 != 0 {
			return "", errors.New("the UTF-16 text ends in the middle of a character; save the file again, as UTF-8")
		}
		units := make([]uint16, len(data)/2)
		for i := range units {
			units[i] = order.Uint16(data[2*i:])
		}
		text = string(utf16.Decode(units))
	}
	if strings.IndexByte(text, 0) >= 0 {
		return "", errors.New("the file holds NUL bytes; save it again as plain text, in UTF-8")
	}
	// Files joined with cat have a mark in the middle too.
	text = strings.ReplaceAll(text, "\ufeff", "")
	text = strings.ReplaceAll(text, "\r\n", "\n")
	return strings.ReplaceAll(text, "\r", "\n"), nil
}

// Closest returns the name that word is most likely a misspelling of, or "" if none is near.
func Closest(word string, names []string) string {
	word = squash(word)
	best, bestDistance := "", 3
	for _, name := range names {
		target, allowed := squash(name), 1
		if len(target) >= 8 {
			allowed = 2
		}
		if max(len(word)-len(target), len(target)-len(word)) > allowed {
			continue
		}
		if d := distance(word, target); d <= allowed && d < bestDistance {
			best, bestDistance = name, d
		}
	}
	return best
}

var separators = strings.NewReplacer("_", "", "-", "", " ", "")

func squash(s string) string { return separators.Replace(strings.ToLower(s)) }

// distance counts the insertions, deletions, replacements and swaps of neighbours between a and b.
func distance(a, b string) int {
	older, old, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range old {
		old[j] = j
	}
	for i := 1; i <= len(a); i++ {
		row[0] = i
		for j := 1; j <= len(b); j++ {
			replace := old[j-1]
			if a[i-1] != b[j-1] {
				replace++
			}
			row[j] = min(replace, old[j]+1, row[j-1]+1)
			if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
				row[j] = min(row[j], older[j-2]+1)
			}
		}
		older, old, row = old, row, older
	}
	return old[len(b)]
}
