package ovsdb

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Value is a column's value in a condition or an operation. The zero Value is the empty set.
type Value struct {
	atom  atomType
	isMap bool
	// members holds the JSON of each atom or pair.
	members []string
	// invalid marks a value that the server would refuse, or hang up for.
	invalid bool
}

var uuidForm = regexp.MustCompile(`^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$`)

// IsUUID reports whether s is a UUID in the usual form, with its hyphens.
func IsUUID(s string) bool { return uuidForm.MatchString(s) }

func (v *Value) quote(s string) string {
	v.invalid = v.invalid || strings.Contains(s, "\x00") || !utf8.ValidString(s)
	text, _ := json.Marshal(s) // A string cannot fail.
	return string(text)
}

// Text is a string, or a set of them.
func Text(members ...string) Value {
	v := Value{atom: typeString}
	for _, s := range slices.Compact(slices.Sorted(slices.Values(members))) {
		v.members = append(v.members, v.quote(s))
	}
	return v
}

// Int is an integer, or a set of them.
func Int[N int | int64](members ...N) Value {
	v := Value{atom: typeInteger}
	for _, n := range slices.Compact(slices.Sorted(slices.Values(members))) {
		v.members = append(v.members, strconv.FormatInt(int64(n), 10))
	}
	return v
}

// Bool is a boolean.
func Bool(b bool) Value { return Value{atom: typeBoolean, members: []string{strconv.FormatBool(b)}} }

// Ref is a row's UUID, or a set of them.
func Ref(uuids ...string) Value {
	v := Text(uuids...).tagged("uuid")
	v.invalid = slices.ContainsFunc(uuids, func(s string) bool { return !IsUUID(s) })
	return v
}

// Named refers to rows that the same transaction inserts.
func Named(names ...string) Value { return Text(names...).tagged("named-uuid") }

// RefOrNamed is a set of references: a [Ref] for each id that is a UUID, and a [Named] for any other.
func RefOrNamed(ids ...string) Value {
	v := Value{atom: typeUUID}
	for _, id := range slices.Compact(slices.Sorted(slices.Values(ids))) {
		v.members = append(v.members, v.reference(id))
	}
	return v
}

// RefMap is a map from integers to references, which are as in [RefOrNamed].
func RefMap(ids map[int]string) Value {
	v := Value{atom: typeInteger, isMap: true}
	for _, key := range slices.Sorted(maps.Keys(ids)) {
		v.members = append(v.members, "["+strconv.Itoa(key)+","+v.reference(ids[key])+"]")
	}
	return v
}

func (v *Value) reference(id string) string {
	if IsUUID(id) {
		return `["uuid","` + id + `"]`
	}
	return `["named-uuid",` + v.quote(id) + `]`
}

func (v Value) tagged(tag string) Value {
	v.atom = atomType(tag)
	for i, member := range v.members {
		v.members[i] = `["` + tag + `",` + member + `]`
	}
	return v
}

// Map is a map of strings.
func Map(m map[string]string) Value {
	v := Value{atom: typeString, isMap: true}
	for _, key := range slices.Sorted(maps.Keys(m)) {
		v.members = append(v.members, "["+v.quote(key)+","+v.quote(m[key])+"]")
	}
	return v
}

// MarshalJSON writes RFC 7047's <value>.
func (v Value) MarshalJSON() ([]byte, error) {
	switch {
	case v.invalid:
		return nil, errInvalidValue
	case v.isMap:
		return []byte(`["map",[` + strings.Join(v.members, ",") + `]]`), nil
	case len(v.members) == 1:
		return []byte(v.members[0]), nil
	}
	return []byte(`["set",[` + strings.Join(v.members, ",") + `]]`), nil
}

// fits reports whether a column can be compared with v.
func (v Value) fits(t columnType) bool {
	switch n := len(v.members); {
	case v.invalid, v.isMap != (t.value != ""), v.isMap && t.value != typeString:
		return false
	case n == 0:
		return t.optional
	default:
		return v.atom == t.key && (n == 1 || t.many)
	}
}

// Clause compares a column with a value.
type Clause struct {
	column, function string
	value            Value
}

// Equal holds where the column is exactly v. The column may be "_uuid".
func Equal(column string, v Value) Clause { return Clause{column, "==", v} }

// NotEqual is the opposite of Equal.
func NotEqual(column string, v Value) Clause { return Clause{column, "!=", v} }

// Includes holds where a set or map has all of v.
func Includes(column string, v Value) Clause { return Clause{column, "includes", v} }

// Is holds for one row.
func Is(uuid string) Clause { return Equal("_uuid", Ref(uuid)) }

// MarshalJSON writes RFC 7047's <condition>, and its <mutation>, which has the same form.
func (c Clause) MarshalJSON() ([]byte, error) {
	return json.Marshal([]any{c.column, c.function, c.value})
}
