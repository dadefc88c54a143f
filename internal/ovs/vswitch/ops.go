package vswitch

import (
	"maps"
	"slices"

	"github.com/l2agent/l2agent/internal/ovs/ovsdb"
)

// byUUID is the only condition used for writes: the server scans the whole table for any other. It also takes
// the name of a row that the same transaction inserts.
func byUUID(uuid string) ovsdb.Clause { return ovsdb.Equal("_uuid", ovsdb.RefOrNamed(uuid)) }

// validUTF8 replaces the bytes that would fail a whole transaction, which holds the writes of many ports.
func validUTF8(s string) string { return string([]rune(s)) }

func text(members ...string) ovsdb.Value {
	valid := make([]string, len(members))
	for i, member := range members {
		valid[i] = validUTF8(member)
	}
	return ovsdb.Text(valid...)
}

func textMap(pairs map[string]string) ovsdb.Value {
	valid := make(map[string]string, len(pairs))
	for key, value := range pairs {
		valid[validUTF8(key)] = validUTF8(value)
	}
	return ovsdb.Map(valid)
}

// unlessZero gives the members of an optional column.
func unlessZero[V int | string](v V) []V {
	var zero V
	if v == zero {
		return nil
	}
	return []V{v}
}

// merge edits some keys of a map column, leaving the others to their owners.
// It updates *have to match, and returns the mutations needed. A key both set and unset is set.
func merge(column string, have *map[string]string, want map[string]string, unset []string) ovsdb.Mutation {
	fresh := map[string]string{}
	for k, v := range want {
		if old, ok := (*have)[k]; !ok || old != v {
			fresh[k] = v
		}
	}
	stale := slices.Collect(maps.Keys(fresh)) // an insert would keep an old value
	for _, k := range unset {
		_, present := (*have)[k]
		if _, wanted := want[k]; present && !wanted {
			stale = append(stale, k)
		}
	}
	if len(stale) == 0 {
		return nil
	}
	result := map[string]string{}
	maps.Copy(result, *have)
	for _, k := range stale {
		delete(result, k)
	}
	maps.Copy(result, fresh)
	*have = result
	return append(ovsdb.Remove(column, text(stale...)), ovsdb.Add(column, textMap(fresh))...)
}

// sortedSet drops repeats.
func sortedSet[V int | string](members []V) []V {
	return slices.Compact(slices.Sorted(slices.Values(members)))
}
