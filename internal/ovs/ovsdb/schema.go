package ovsdb

import (
	"context"
	"encoding/json"
)

// schema is what the client needs of RFC 7047's <database-schema>.
type schema struct {
	Tables map[string]struct {
		// IsRoot is set if rows stay when nothing refers to them.
		IsRoot  bool `json:"isRoot"`
		Columns map[string]struct {
			Type columnType `json:"type"`
		} `json:"columns"`
	} `json:"tables"`
}

func (c *Conn) schema(ctx context.Context) (schema, error) {
	var found schema
	err := c.call(ctx, "get_schema", []any{c.opts.Database}, func(in *json.Decoder) error { return in.Decode(&found) })
	if err != nil {
		return schema{}, err
	}
	return found, nil
}

func (s schema) column(table, column string) (columnType, bool) {
	t, ok := s.Tables[table]
	if column == "_uuid" {
		return columnType{key: typeUUID}, ok
	}
	c, ok := t.Columns[column]
	return c.Type, ok
}

type atomType string

const (
	typeString  atomType = "string"
	typeInteger atomType = "integer"
	typeBoolean atomType = "boolean"
	typeUUID    atomType = "uuid"
)

func (t *atomType) UnmarshalJSON(text []byte) error {
	var long struct {
		Type string `json:"type"`
	}
	err := json.Unmarshal(text, &long.Type)
	if err != nil {
		err = json.Unmarshal(text, &long)
	}
	*t = atomType(long.Type)
	return err
}

type columnType struct {
	key, value atomType // value is empty except in a map
	optional   bool     // it may hold nothing
	many       bool     // it may hold more than one
}

func (t *columnType) UnmarshalJSON(text []byte) error {
	if text[0] == '"' {
		return t.key.UnmarshalJSON(text)
	}
	long := struct {
		Key   atomType        `json:"key"`
		Value atomType        `json:"value"`
		Min   int             `json:"min"`
		Max   json.RawMessage `json:"max"`
	}{Min: 1}
	err := json.Unmarshal(text, &long)
	*t = columnType{key: long.Key, value: long.Value, optional: long.Min == 0, many: long.Max != nil && string(long.Max) != "1"}
	return err
}

// zero returns the default, which the server leaves out of a new row.
func (t columnType) zero() datum {
	switch {
	case t.optional || t.value != "":
		return ""
	case t.key == typeString:
		return "\x00"
	case t.key == typeBoolean:
		return "false\x00"
	case t.key == typeUUID:
		return "00000000-0000-0000-0000-000000000000\x00"
	}
	return "0\x00"
}
