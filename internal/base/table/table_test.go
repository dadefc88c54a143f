package table_test

import (
	"os"

	"github.com/l2agent/l2agent/internal/base/table"
)

func ExampleNew() {
	t := table.New(os.Stdout, "PORT", "VLAN", "PROBLEM")
	t.Row("web1", "1", "")
	t.Row("\x1b[2J", "", "one\ntwo")
	_ = t.Flush()
	// Output:
	// PORT       VLAN  PROBLEM
	// web1       1     -
	// "\x1b[2J"  -     one; two
}

func ExampleMarkdown() {
	t := table.Markdown(os.Stdout, "Option", "Default", "Meaning")
	t.Row("mode", "", "a|b")
	_ = t.Flush()
	// Output:
	// | Option | Default | Meaning |
	// | --- | --- | --- |
	// | mode |  | a\|b |
}

func ExampleStyle_New() {
	t := table.Style{Width: 44, FoldBefore: "actions="}.New(os.Stdout, "PACKETS", "FLOW")
	t.AlignRight = []int{0}
	t.Row("a title, which widens no column")
	t.Row("12", "in_port=1 actions=push_vlan,output:2,pop_vlan,output:3")
	_ = t.Flush()
	// Output:
	// PACKETS  FLOW
	// a title, which widens no column
	//      12  in_port=1
	//          actions=push_vlan,output:2,
	//          pop_vlan,output:3
}
