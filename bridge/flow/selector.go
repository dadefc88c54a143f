package flow

import (
	"errors"
	"slices"
)

// Selector picks flows, as an OpenFlow delete does. The zero value picks all.
type Selector struct {
	// Tables limits the choice to these tables; none means all.
	Tables []Table
	// Match picks the flows that ask for at least as much as it does.
	Match Match
	// Strict picks only the flows with exactly Match and Priority.
	Strict   bool
	Priority uint16
	// A flow's cookie must equal Cookie in the bits of CookieMask.
	Cookie, CookieMask Cookie
}

// Selects reports whether s picks f. A malformed match picks nothing.
func (s Selector) Selects(f Flow) bool {
	return (len(s.Tables) == 0 || slices.Contains(s.Tables, f.Table)) &&
		(f.Cookie^s.Cookie)&s.CookieMask == 0 &&
		(!s.Strict || f.Priority == s.Priority) &&
		s.Match.covers(f.Match, s.Strict)
}

// Validate reports a match that is malformed or lacks a prerequisite, a reserved
// table, and a Priority or Cookie that would have no effect.
func (s Selector) Validate() error {
	switch {
	case s.Priority != 0 && !s.Strict:
		return errors.New("the selector's Priority counts only with Strict; set that too, or leave it 0")
	case s.Cookie != 0 && s.CookieMask == 0:
		return errors.New("the selector's Cookie counts only with a CookieMask; set that too, or leave it 0")
	}
	for _, t := range s.Tables {
		if err := checkTable(t); err != nil {
			return err
		}
	}
	var k key
	if err := k.fill(s.Match); err != nil {
		return err
	}
	return k.check(s.Match, k.facts())
}

// MarshalText returns s as ParseSelector reads it, or the error of Validate.
// Several tables give "table=1,table=2", which ovs-ofctl would not understand.
func (s Selector) MarshalText() ([]byte, error) {
	if err := s.Validate(); err != nil {
		return nil, err
	}
	b := []byte{}
	for _, t := range s.Tables {
		b = append(appendNumber(b, "table=", t), ',')
	}
	if s.CookieMask != 0 {
		b = appendHex(append(b, "cookie="...), uint64(s.Cookie))
		b = append(appendHex(append(b, '/'), uint64(s.CookieMask)), ',')
	}
	if s.Strict {
		b = append(appendNumber(b, "priority=", s.Priority), ',')
	}
	return trimComma(s.Match.format(b)), nil
}

// ParseSelector reads a match as "ovs-ofctl del-flows" takes it. Empty text
// picks all flows, a priority makes the selector strict, a cookie with no mask
// is exact, and table may be given more than once.
func ParseSelector(text string) (Selector, error) {
	h, err := parseHead(text, true)
	switch {
	case err != nil:
		return Selector{}, err
	case h.hasActions:
		return Selector{}, errors.New("flows cannot be selected by their actions; remove them")
	}
	s := Selector{Tables: h.tables, Match: h.Match, Strict: h.hasPriority}
	if slices.Contains(s.Tables, 255) { // OpenFlow's "all tables"
		s.Tables = nil
	}
	if h.hasPriority {
		s.Priority = h.Priority
	}
	if h.hasCookie {
		s.Cookie, s.CookieMask = h.Cookie&h.cookieMask, h.cookieMask
	}
	if err := s.Validate(); err != nil {
		return Selector{}, err
	}
	return s, nil
}
