package ovn

import (
	"fmt"
	"reflect"
	"strconv"
	"strings"

	"github.com/l2agent/l2agent/internal/ovs/ovsdb"
)

// codec fills a struct from a row.
type codec []field

type field struct {
	index  int
	column string
	// key is set for one entry of a map.
	key      string
	optional bool
}

func newCodec(t reflect.Type) (codec, error) {
	if t.Kind() != reflect.Struct {
		return nil, fmt.Errorf("its row type, %s, is not a struct", t)
	}
	var c codec
	for i := range t.NumField() {
		f := t.Field(i)
		tag, tagged := f.Tag.Lookup("ovsdb")
		if !tagged {
			continue
		}
		name, flag, _ := strings.Cut(tag, ",")
		column, key, keyed := strings.Cut(name, ":")
		switch {
		case column == "" || keyed && key == "" || flag != "" && flag != "optional":
			return nil, fmt.Errorf(`field %s: write its tag as "column" or "column:key", with ",optional" or without`, f.Name)
		case column == "_uuid":
			return nil, fmt.Errorf("field %s: remove it, as a row's UUID comes beside the row", f.Name)
		case !f.IsExported():
			return nil, fmt.Errorf("field %s is not exported", f.Name)
		case !canHold(f.Type, keyed):
			return nil, fmt.Errorf("field %s: %s cannot be read into a %s", f.Name, name, f.Type)
		}
		c = append(c, field{index: i, column: column, key: key, optional: flag != ""})
	}
	return c, nil
}

func canHold(t reflect.Type, keyed bool) bool {
	switch t.Kind() {
	case reflect.Pointer:
		return isAtom(t.Elem())
	case reflect.Slice:
		return !keyed && isAtom(t.Elem())
	case reflect.Map:
		return !keyed && isAtom(t.Key()) && isAtom(t.Elem())
	default:
		return isAtom(t)
	}
}

func isAtom(t reflect.Type) bool {
	k := t.Kind()
	return k == reflect.String || k == reflect.Bool || k == reflect.Int || k == reflect.Int64 || k == reflect.Float64
}

func (c codec) columns() (all, required []string) {
	for _, f := range c {
		all = append(all, f.column)
		if !f.optional {
			required = append(required, f.column)
		}
	}
	return all, required
}

func (c codec) decode(row *ovsdb.Row, into reflect.Value) {
	for _, f := range c {
		v := into.Field(f.index)
		text, present := row.Text(f.column), !row.Empty(f.column)
		if f.key != "" {
			text, present = row.Lookup(f.column, f.key)
		}
		if !present {
			continue
		}
		switch t := v.Type(); t.Kind() {
		case reflect.Pointer:
			v.Set(atom(t.Elem(), text).Addr())
		case reflect.Slice:
			for _, member := range row.Set(f.column) {
				v.Set(reflect.Append(v, atom(t.Elem(), member)))
			}
		case reflect.Map:
			v.Set(reflect.MakeMap(t))
			for key, value := range row.Map(f.column) {
				v.SetMapIndex(atom(t.Key(), key), atom(t.Elem(), value))
			}
		default:
			v.Set(atom(t, text))
		}
	}
}

// atom reads text that is not of the type as the zero value.
func atom(t reflect.Type, text string) reflect.Value {
	v := reflect.New(t).Elem()
	switch t.Kind() {
	case reflect.String:
		v.SetString(text)
	case reflect.Bool:
		v.SetBool(text == "true")
	case reflect.Float64:
		f, _ := strconv.ParseFloat(text, 64)
		v.SetFloat(f)
	default:
		n, _ := strconv.ParseInt(text, 10, 64)
		v.SetInt(n)
	}
	return v
}
