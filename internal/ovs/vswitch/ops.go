package vswitch

import (
	"maps"
	"slices"

	wire "github.com/ovn-org/libovsdb/ovsdb"
)

// byUUID is the only condition used for writes: the server scans the whole
// table for any other.
func byUUID(uuid string) []wire.Condition {
	return []wire.Condition{wire.NewCondition("_uuid", wire.ConditionEqual, wire.UUID{GoUUID: uuid})}
}

func insert(table, name string, row wire.Row) wire.Operation {
	return wire.Operation{Op: wire.OperationInsert, Table: table, UUIDName: name, Row: row}
}

func update(table, uuid string, row wire.Row) wire.Operation {
	return wire.Operation{Op: wire.OperationUpdate, Table: table, Where: byUUID(uuid), Row: row}
}

func mutate(table, uuid string, mutations ...wire.Mutation) wire.Operation {
	return wire.Operation{Op: wire.OperationMutate, Table: table, Where: byUUID(uuid), Mutations: mutations}
}

func add(column string, value any) wire.Mutation {
	return wire.Mutation{Column: column, Mutator: wire.MutateOperationInsert, Value: value}
}

func remove(column string, value wire.OvsSet) wire.Mutation {
	return wire.Mutation{Column: column, Mutator: wire.MutateOperationDelete, Value: value}
}

func setOf[V int | string](members ...V) wire.OvsSet {
	var s wire.OvsSet
	for _, m := range members {
		s.GoSet = append(s.GoSet, m)
	}
	return s
}

// unlessZero encodes an optional column.
func unlessZero[V int | string](v V) wire.OvsSet {
	var zero V
	if v == zero {
		return wire.OvsSet{}
	}
	return setOf(v)
}

// refs takes both real UUIDs and the names of rows inserted in the same transaction.
func refs(uuids ...string) wire.OvsSet {
	var s wire.OvsSet
	for _, uuid := range uuids {
		s.GoSet = append(s.GoSet, wire.UUID{GoUUID: uuid})
	}
	return s
}

func mapOf(pairs map[string]string) wire.OvsMap {
	m := wire.OvsMap{GoMap: make(map[any]any, len(pairs))}
	for k, v := range pairs {
		m.GoMap[k] = v
	}
	return m
}

// merge edits some keys of a map column, leaving the others to their owners.
// It updates *have to match, and returns the mutations needed. A key both set and unset is set.
func merge(column string, have *map[string]string, want map[string]string, unset []string) []wire.Mutation {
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
	stale = sortedSet(stale)
	result := map[string]string{}
	maps.Copy(result, *have)
	for _, k := range stale {
		delete(result, k)
	}
	maps.Copy(result, fresh)
	*have = result
	return []wire.Mutation{remove(column, setOf(stale...)), add(column, mapOf(fresh))}
}

// sortedSet drops repeats, which the server refuses.
func sortedSet[V int | string](members []V) []V {
	return slices.Compact(slices.Sorted(slices.Values(members)))
}
