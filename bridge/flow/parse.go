package flow

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// maxText bounds the text of one flow. The largest that fits a message prints
// in less than half of it.
const maxText = 1 << 20

// Parse reads one flow in ovs-ofctl's syntax, or one line of a flow dump, and
// validates it. Unlike ovs-ofctl, it refuses a field that lacks its
// prerequisite, since leaving the field out would widen the match.
func Parse(text string) (Flow, error) {
	h, err := parseHead(text, false)
	switch {
	case err != nil:
		return Flow{}, err
	case !h.hasActions:
		return Flow{}, errors.New(`the flow has no actions; end it with "actions=...", or "actions=drop"`)
	case h.cookieMask != ^Cookie(0):
		return Flow{}, errors.New("a flow's cookie takes no mask; remove it")
	}
	var k key
	if err := k.fill(h.Match); err != nil {
		return Flow{}, err
	}
	known := k.facts()
	if err := k.check(h.Match, known); err != nil {
		return Flow{}, err
	}
	h.Actions, err = parseActions(h.actions, scope{facts: known, hasMatch: true})
	if err != nil {
		return Flow{}, err
	}
	if err := h.checkWith(&k, known); err != nil {
		return Flow{}, err
	}
	return h.Flow, nil
}

// head is what flows and selectors share: all that stands before the actions.
type head struct {
	Flow
	tables                                       []Table // of a selector
	cookieMask                                   Cookie
	hasTable, hasPriority, hasCookie, hasActions bool
	actions                                      string
}

var notSelectable = []string{"idle_timeout", "hard_timeout", "duration", "n_packets", "n_bytes", "idle_age", "hard_age", "reset_counts"}

func parseHead(text string, selector bool) (head, error) {
	h := head{Flow: Flow{Priority: DefaultPriority}, cookieMask: ^Cookie(0)}
	text, err := tidy(text)
	if err != nil {
		return h, err
	}
	var room [16]Condition
	m := Match(room[:0])
	for text = skipSeparators(text); text != ""; {
		h.actions, h.hasActions = cutActions(text)
		if h.hasActions {
			break
		}
		var t term
		t, text, err = nextTerm(text)
		if err != nil {
			return h, err
		}
		name := strings.ToLower(t.name)
		if selector && slices.Contains(notSelectable, name) {
			// To pass over it would pick more flows than were asked for.
			return h, t.blame(errors.New("flows cannot be selected by their timeouts, age or counters; remove it"))
		}
		switch name {
		case "table":
			err = setOnce(&h.Table, &h.hasTable, t.value)
			if selector {
				h.tables, h.hasTable = append(h.tables, h.Table), false
			}
		case "priority":
			err = setOnce(&h.Priority, &h.hasPriority, t.value)
		case "idle_timeout":
			err = setNumber(&h.IdleTimeout, t.value)
		case "hard_timeout":
			err = setNumber(&h.HardTimeout, t.value)
		case "importance":
			err = setNumber(&h.Importance, t.value)
		case "cookie":
			value, mask, masked := strings.Cut(t.value, "/")
			err = setOnce(&h.Cookie, &h.hasCookie, value)
			if err == nil && masked && mask != "-1" {
				err = setNumber(&h.cookieMask, mask)
			}
		case "duration", "n_packets", "n_bytes", "idle_age", "hard_age", "reset_counts":
			// A dump adds these, and they say nothing about what the flow does.
		case "send_flow_rem", "check_overlap", "no_packet_counts", "no_byte_counts", "out_port", "out_group":
			err = fmt.Errorf("%s is not supported; remove it", name)
		default:
			m, err = appendCondition(m, name, t.value)
		}
		if err != nil {
			return h, t.blame(err)
		}
	}
	resolveNames(m)
	h.Match = append(Match(nil), m...)
	return h, nil
}

func setOnce[T unsigned](dst *T, seen *bool, s string) error {
	if *seen {
		return errors.New("given twice; remove one")
	}
	*seen = true
	return setNumber(dst, s)
}

func cutActions(s string) (string, bool) {
	if s[0]|0x20 == 'a' {
		for _, word := range [...]string{"actions=", "action="} {
			if len(s) >= len(word) && strings.EqualFold(s[:len(word)], word) {
				return s[len(word):], true
			}
		}
	}
	return "", false
}

func isSpace(c byte) bool     { return c == ' ' || c >= '\t' && c <= '\r' }
func isSeparator(c byte) bool { return c == ',' || isSpace(c) }

func skipSeparators(s string) string {
	for s != "" && isSeparator(s[0]) {
		s = s[1:]
	}
	return s
}

// tidy removes the spaces around punctuation, so that those left separate terms.
func tidy(s string) (string, error) {
	if len(s) > maxText {
		return "", fmt.Errorf("the text has %d bytes; the limit for one flow is %d", len(s), maxText)
	}
	s = strings.TrimSpace(strings.TrimPrefix(s, "\ufeff"))
	var out []byte
	copied := 0
	for i := 1; i < len(s); i++ {
		if s[i] > ' ' || !isSpace(s[i]) {
			continue
		}
		before := s[:i]
		for isSpace(s[i]) {
			i++
		}
		last := before[len(before)-1]
		if strings.IndexByte("=(/[>|", last) >= 0 || last == ':' && !strings.HasSuffix(before, "::") ||
			strings.IndexByte("=:()/[]|+-", s[i]) >= 0 {
			out, copied = append(out, before[copied:]...), i
		}
	}
	if out == nil {
		return s, nil
	}
	return string(append(out, s[copied:]...)), nil
}

// term is one of name, name=value, name:value and name(value).
type term struct{ name, value, text string }

func (t term) blame(err error) error { return fmt.Errorf("%q: %w", clip(t.text), err) }

// nextTerm splits off the term that s starts with.
func nextTerm(s string) (t term, rest string, err error) {
	split, depth, end := -1, 0, 0
	for ; end < len(s); end++ {
		c := s[end]
		if c > '=' || c > ',' && c < ':' {
			continue
		}
		if depth == 0 && isSeparator(c) || depth < 0 {
			break
		}
		if split < 0 && (c == '=' || c == ':' || c == '(') {
			split = end
		}
		switch c {
		case '(':
			depth++
		case ')':
			depth--
		}
	}
	t = term{name: s[:end], text: s[:end]}
	if split >= 0 {
		t.name, t.value = s[:split], s[split+1:end]
	}
	closed := true
	if split >= 0 && s[split] == '(' {
		t.value, closed = strings.CutSuffix(t.value, ")")
		closed = closed || strings.EqualFold(t.name, checkLargerName) // its destination follows the parentheses
	}
	if depth != 0 || !closed {
		return t, "", t.blame(errors.New("parentheses do not pair up, or a comma is missing after one"))
	}
	return t, skipSeparators(s[end:]), nil
}

// eachTerm calls do for each term of s, with the name in lower case.
func eachTerm(s string, do func(name, value string) error) error {
	for s = skipSeparators(s); s != ""; {
		t, rest, err := nextTerm(s)
		if err != nil {
			return err
		}
		if err := do(strings.ToLower(t.name), t.value); err != nil {
			return t.blame(err)
		}
		s = rest
	}
	return nil
}
