package config

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/l2agent/l2agent/internal/base/set"
)

// value is an option's type, tied to the field that it fills.
type value struct {
	kind string
	set  func(string) error
	// emptyIsDefault is true for types in which empty text has no meaning.
	emptyIsDefault bool
}

// parsed makes a value that stores what parse returns.
func parsed[T any](kind string, field *T, parse func(string) (T, error)) value {
	return value{kind: kind, set: func(s string) error {
		v, err := parse(strings.TrimSpace(s))
		if err == nil {
			*field = v
		}
		return err
	}}
}

func (v value) orDefault() value {
	v.emptyIsDefault = true
	return v
}

// garbled reports whether s has bytes of a legacy code page, or what is left of a broken UTF-16 character.
func garbled(s string) bool { return strings.ContainsRune(s, utf8.RuneError) }

func text(field *string) value {
	return parsed("text", field, func(s string) (string, error) {
		if garbled(s) {
			return "", errors.New("the value is not UTF-8; save the file in that encoding")
		}
		if strings.Contains(s, "\n") {
			return "", errors.New("the value runs on into the next line, which is indented; remove that line or its indent")
		}
		return s, nil
	})
}

// word is a name without spaces. Typographic quotes are caught here, as they look like real ones.
func word(field *string) value { return parsed("name", field, parseWord).orDefault() }

func parseWord(s string) (string, error) {
	if garbled(s) || strings.ContainsAny(s, `"'“”‘’`) || strings.ContainsFunc(s, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }) {
		return "", fmt.Errorf("%q must be one name, without spaces or quotes", s)
	}
	return s, nil
}

func device(field *string) value { return parsed("name", field, parseDevice).orDefault() }

func parseDevice(s string) (string, error) {
	if s == "" || strings.Contains(s, "/") {
		return "", fmt.Errorf("%q cannot name a bridge or port; write it like br-ex", s)
	}
	return parseWord(s)
}

func parseBool(s string) (bool, error) {
	switch fold(s) {
	case "true", "1", "on", "yes":
		return true, nil
	case "false", "0", "off", "no":
		return false, nil
	}
	return false, fmt.Errorf("%q is neither true nor false", s)
}

func boolean(field *bool) value { return parsed("boolean", field, parseBool) }

func parseInt(s string, lo, hi int64) (int64, error) {
	n, err := strconv.ParseInt(strings.TrimSpace(s), 10, 64)
	if err != nil || n < lo || n > hi {
		return 0, fmt.Errorf("%q is not a whole number from %d to %d", s, lo, hi)
	}
	return n, nil
}

func integer(field *int, lo, hi int64) value {
	return parsed("integer", field, func(s string) (int, error) {
		n, err := parseInt(s, lo, hi)
		return int(n), err
	}).orDefault()
}

func port(field *uint16) value {
	return parsed("port", field, func(s string) (uint16, error) {
		n, err := parseInt(s, 1, math.MaxUint16)
		return uint16(n), err
	}).orDefault()
}

const (
	// shortest is the shortest time that is left to the agent's own work.
	shortest = 100 * time.Millisecond
	// longest stands for any longer time. It is the most that RabbitMQ takes, and may be multiplied without overflow.
	longest = 10 * 365 * 24 * time.Hour
)

// seconds is a pause of any length.
func seconds(field *time.Duration) value { return duration(field, 0, 0) }

// timeout is a wait for a peer. Neutron's are whole seconds, and a peer may need one.
func timeout(field *time.Duration) value { return duration(field, time.Millisecond, time.Second) }

// period is a timeout that 0 turns off.
func period(field *time.Duration) value { return duration(field, 0, time.Second) }

// pace is the time between rounds, where 0 means as often as is sensible.
func pace(field *time.Duration) value {
	return parsed("seconds", field, func(s string) (time.Duration, error) {
		d, err := parseSeconds(s, 0)
		return max(d, shortest), err
	}).orDefault()
}

// duration refuses a time below least, and raises any but 0 to floor.
func duration(field *time.Duration, least, floor time.Duration) value {
	return parsed("seconds", field, func(s string) (time.Duration, error) {
		d, err := parseSeconds(s, least)
		return raise(d, floor), err
	}).orDefault()
}

func raise(d, floor time.Duration) time.Duration {
	if d == 0 {
		return 0
	}
	return max(d, floor)
}

func parseSeconds(s string, least time.Duration) (time.Duration, error) {
	const most = math.MaxInt32
	n, err := strconv.ParseFloat(s, 64)
	if err != nil || math.IsNaN(n) || n < least.Seconds() || n > most {
		return 0, fmt.Errorf("%q is not a number of seconds from %g to %d; write it like 30 or 0.5", s, least.Seconds(), most)
	}
	return min(time.Duration(math.Round(n*float64(time.Second))), longest), nil
}

func choice(field *string, choices ...string) value {
	return parsed(strings.Join(choices, ", "), field, func(s string) (string, error) { return choose(s, choices) }).orDefault()
}

func choose(s string, choices []string) (string, error) {
	for _, c := range choices {
		if strings.EqualFold(s, c) {
			return c, nil
		}
	}
	return "", fmt.Errorf("%q is not one of %s", s, strings.Join(choices, ", "))
}

func address(field *netip.Addr) value {
	return parsed("address", field, func(s string) (netip.Addr, error) {
		if s == "" {
			return netip.Addr{}, nil
		}
		addr, err := netip.ParseAddr(s)
		if err != nil || addr.Zone() != "" {
			return netip.Addr{}, fmt.Errorf("%q is not an IP address; write it like 192.0.2.1, without a prefix length", s)
		}
		return addr.Unmap(), nil
	}).orDefault()
}

// items splits a list, and drops empty items.
func items(s string) []string {
	var out []string
	for item := range strings.SplitSeq(s, ",") {
		item = strings.TrimSpace(item)
		if item != "" {
			out = append(out, item)
		}
	}
	return out
}

// list keeps the first of equal items.
func list[T comparable](field *[]T, parse func(string) (T, error)) value {
	return parsed("list", field, func(s string) ([]T, error) {
		var out []T
		for _, item := range items(s) {
			v, err := parse(item)
			if err != nil {
				return nil, err
			}
			if !slices.Contains(out, v) {
				out = append(out, v)
			}
		}
		return out, nil
	})
}

// pairs reads key:value,key:value in order.
func pairs(s, form string) ([][2]string, error) {
	var out [][2]string
	seen := set.Set[string]{}
	for _, item := range items(s) {
		k, v, _ := strings.Cut(item, ":")
		k, v = strings.TrimSpace(k), strings.TrimSpace(v)
		if k == "" || v == "" || strings.Contains(v, ":") {
			return nil, fmt.Errorf("%q is not of the form %s; separate items with commas", item, form)
		}
		if seen.Has(k) {
			return nil, fmt.Errorf("%q is listed twice; keep one", k)
		}
		seen.Add(k)
		out = append(out, [2]string{k, v})
	}
	return out, nil
}
