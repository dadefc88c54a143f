package ovn

import (
	"fmt"
	"slices"
	"strings"

	"github.com/l2agent/l2agent/internal/extapi/ovnhost"
	"github.com/l2agent/l2agent/internal/ovs/ovsdb"
)

// Atom is a single value of a column.
type Atom interface {
	string | UUID | bool | int | int64
}

// Condition selects rows. No row meets one on a column that the server lacks. The column must also be a field
// of the row type, unless it is "_uuid".
type Condition struct{ c ovnhost.Condition }

// All selects every row. In the Southbound and Northbound databases that is the whole cloud's.
func All() []Condition { return []Condition{{ovnhost.Condition{All: true}}} }

// Equal holds where a column, which may be "_uuid", has this one value.
func Equal[A Atom](column string, v A) Condition {
	text := fmt.Sprint(v)
	return condition(column, "=="+text, ovsdb.Equal(column, value(v)), func(row *ovsdb.Row) bool {
		if column == "_uuid" {
			return row.UUID == text
		}
		return row.Text(column) == text && len(row.Set(column)) == 1
	})
}

// Includes holds where a set has this member.
func Includes[A Atom](column string, v A) Condition {
	text := fmt.Sprint(v)
	return condition(column, ">="+text, ovsdb.Includes(column, value(v)), func(row *ovsdb.Row) bool {
		return slices.Contains(row.Set(column), text)
	})
}

// KeyEqual holds where a map has this key with this value.
func KeyEqual(column, key, v string) Condition {
	return condition(column, fmt.Sprintf(":%q=%s", key, v), ovsdb.Includes(column, ovsdb.Map(map[string]string{key: v})), func(row *ovsdb.Row) bool {
		found, ok := row.Lookup(column, key)
		return ok && found == v
	})
}

func condition(column, test string, clause ovsdb.Clause, holds func(*ovsdb.Row) bool) Condition {
	return Condition{ovnhost.Condition{Column: column, Test: test, Clause: clause, Holds: holds}}
}

func conditions(list []Condition) []ovnhost.Condition {
	var inner []ovnhost.Condition
	for _, c := range list {
		if c.c.All || c.c.Holds != nil {
			inner = append(inner, c.c)
		}
	}
	return inner
}

func value[A Atom](v A) ovsdb.Value {
	switch v := any(v).(type) {
	case UUID:
		if name, isNew := strings.CutPrefix(string(v), newPrefix); isNew {
			return ovsdb.Named(name)
		}
		return ovsdb.Ref(string(v))
	case bool:
		return ovsdb.Bool(v)
	case int:
		return ovsdb.Int(int64(v))
	case int64:
		return ovsdb.Int(v)
	}
	return ovsdb.Text(fmt.Sprint(v))
}
