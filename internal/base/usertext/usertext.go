// Package usertext helps to explain faults in what people type.
package usertext

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Printable keeps text on one line, and away from the terminal's controls.
func Printable(s string) string {
	if !utf8.ValidString(s) || strings.ContainsFunc(s, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return strconv.Quote(s)
	}
	return s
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
