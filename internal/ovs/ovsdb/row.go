package ovsdb

import (
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Row is the watched columns of a row at one moment. It never changes. A column that is empty, not watched or
// not in the server's schema reads as the zero value, and so does every column of a nil Row.
type Row struct {
	UUID   string
	layout *layout
	values []datum // in the order of layout.columns
}

// layout is shared by a table's rows.
type layout struct {
	table   string
	columns []string
	types   []columnType
	// large is [Table.Large].
	large string
}

// add leaves alone any layout that l was copied from.
func (l *layout) add(column string, t columnType) {
	l.columns = append(slices.Clip(l.columns), column)
	l.types = append(slices.Clip(l.types), t)
}

// datum is a column's value in one string, which keeps a row small and makes comparing cheap: the sorted atoms
// as text, each ended by a NUL, which OVSDB allows in no string. A map alternates keys and values.
type datum string

func (d datum) cut() (string, datum) {
	atom, rest, _ := strings.Cut(string(d), "\x00")
	return atom, datum(rest)
}

// entries yields a map's pairs, or a set's members with empty values.
func (d datum) entries(isMap bool) iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		for rest := d; rest != ""; {
			var key, value string
			key, rest = rest.cut()
			if isMap {
				value, rest = rest.cut()
			}
			if !yield(key, value) {
				return
			}
		}
	}
}

func (d datum) members() []string {
	var members []string
	for member := range d.entries(false) {
		members = append(members, member)
	}
	return members
}

type entry struct{ key, value string }

func pack(entries []entry, isMap bool) datum {
	slices.SortFunc(entries, func(a, b entry) int { return strings.Compare(a.key, b.key) })
	size := 0
	for _, e := range entries {
		size += len(e.key) + len(e.value) + 2
	}
	var b strings.Builder
	b.Grow(size)
	for _, e := range entries {
		b.WriteString(e.key)
		b.WriteByte(0)
		if isMap {
			b.WriteString(e.value)
			b.WriteByte(0)
		}
	}
	return datum(b.String())
}

// patch applies the difference that update2 sends for a set or map: an entry that is there goes, and any
// other is put in.
func (d datum) patch(diff datum, isMap bool) datum {
	all := maps.Collect(d.entries(isMap))
	for key, value := range diff.entries(isMap) {
		if old, ok := all[key]; ok && old == value {
			delete(all, key)
		} else {
			all[key] = value
		}
	}
	return packMap(all, isMap)
}

func packMap(all map[string]string, isMap bool) datum {
	entries := make([]entry, 0, len(all))
	for key, value := range all {
		entries = append(entries, entry{key, value})
	}
	return pack(entries, isMap)
}

// wireRow is a row as encoding/json decodes it, with numbers kept as text.
type wireRow map[string]any

// parseDatum reads RFC 7047's <value>.
func parseDatum(value any) (datum, error) {
	members := []any{value}
	isMap := false
	if pair, ok := value.([]any); ok && len(pair) == 2 && (pair[0] == "set" || pair[0] == "map") {
		members, ok = pair[1].([]any)
		if !ok {
			return "", fmt.Errorf("%.80v is no set or map", value)
		}
		isMap = pair[0] == "map"
	}
	entries := make([]entry, len(members))
	for i, member := range members {
		var ok bool
		entries[i], ok = parseEntry(member, isMap)
		if !ok {
			return "", fmt.Errorf("%.80v is no OVSDB value", member)
		}
	}
	return pack(entries, isMap), nil
}

func parseEntry(member any, isMap bool) (entry, bool) {
	if !isMap {
		key, ok := parseAtom(member)
		return entry{key: key}, ok
	}
	pair, _ := member.([]any)
	if len(pair) != 2 {
		return entry{}, false
	}
	key, keyOK := parseAtom(pair[0])
	value, valueOK := parseAtom(pair[1])
	return entry{key, value}, keyOK && valueOK
}

func parseAtom(atom any) (string, bool) {
	switch atom := atom.(type) {
	case string:
		return atom, !strings.Contains(atom, "\x00")
	case json.Number:
		return string(atom), true
	case bool:
		return strconv.FormatBool(atom), true
	case []any:
		if len(atom) == 2 && atom[0] == "uuid" {
			uuid, ok := atom[1].(string)
			return uuid, ok && IsUUID(uuid)
		}
	}
	return "", false
}

// build makes a row from its columns or, given the old row, from their differences.
func (l *layout) build(uuid string, old *Row, columns wireRow) (*Row, error) {
	row := &Row{UUID: uuid, layout: l, values: make([]datum, len(l.columns))}
	for i, name := range l.columns {
		t := l.types[i]
		value, sent := columns[name]
		switch {
		case sent:
			d, err := parseDatum(value)
			if err != nil {
				return nil, fmt.Errorf("column %s of row %s: %w", name, uuid, err)
			}
			if old != nil && t.many {
				d = old.values[i].patch(d, t.value != "")
			}
			row.values[i] = d
		case old != nil:
			row.values[i] = old.values[i]
		default:
			row.values[i] = t.zero()
		}
	}
	return row, nil
}

func (r *Row) equal(other *Row) bool {
	return slices.Equal(r.values, other.values) && slices.Equal(r.layout.columns, other.layout.columns)
}

func (r *Row) datum(column string) datum {
	if r != nil {
		if i := slices.Index(r.layout.columns, column); i >= 0 {
			return r.values[i]
		}
	}
	return ""
}

// Table returns the name of the row's table.
func (r *Row) Table() string { return r.layout.table }

// Columns yields the name of each column that the row holds, and whether it is a map.
func (r *Row) Columns() iter.Seq2[string, bool] {
	return func(yield func(string, bool) bool) {
		for i, column := range r.layout.columns {
			if !yield(column, r.layout.types[i].value != "") {
				return
			}
		}
	}
}

// Empty reports whether an optional column, set or map holds nothing.
func (r *Row) Empty(column string) bool { return r.datum(column) == "" }

// Text returns a string or a UUID, optional or not. Any other atom comes as JSON writes it.
func (r *Row) Text(column string) string {
	atom, _ := r.datum(column).cut()
	return atom
}

// Int returns an integer, optional or not.
func (r *Row) Int(column string) int64 {
	n, _ := strconv.ParseInt(r.Text(column), 10, 64) // What is no integer reads as 0.
	return n
}

// Bool returns a boolean, optional or not.
func (r *Row) Bool(column string) bool { return r.Text(column) == "true" }

// Set returns the members of a set, sorted as text.
func (r *Row) Set(column string) []string { return r.datum(column).members() }

// Map returns a copy of a map.
func (r *Row) Map(column string) map[string]string {
	return maps.Collect(r.datum(column).entries(true))
}

// Lookup returns one value of a map, and whether it is there.
func (r *Row) Lookup(column, key string) (string, bool) {
	for k, value := range r.datum(column).entries(true) {
		if k == key {
			return value, true
		}
	}
	return "", false
}

// Key returns one value of a map, or "".
func (r *Row) Key(column, key string) string {
	value, _ := r.Lookup(column, key)
	return value
}
