package extapi_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// internalNames returns the places at which a file's exported declarations name an internal package.
// The source is read from the file if it is nil.
func internalNames(t *testing.T, name string, source any) (found []string) {
	t.Helper()
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, name, source, parser.SkipObjectResolution)
	if err != nil {
		t.Fatal(err)
	}
	var internal []string
	for _, spec := range file.Imports {
		importPath := strings.Trim(spec.Path.Value, `"`)
		switch {
		case !slices.Contains(strings.Split(importPath, "/"), "internal"):
		case spec.Name != nil:
			internal = append(internal, spec.Name.Name)
		default:
			internal = append(internal, path.Base(importPath))
		}
	}
	ast.FileExports(file)
	ast.Inspect(file, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.BlockStmt:
			return false
		case *ast.FuncDecl:
			return node.Recv == nil || ast.IsExported(typeName(node.Recv.List[0].Type))
		case *ast.SelectorExpr:
			if pkg, ok := node.X.(*ast.Ident); ok && slices.Contains(internal, pkg.Name) {
				found = append(found, files.Position(node.Pos()).String()+": "+pkg.Name+"."+node.Sel.Name)
			}
		}
		return true
	})
	return found
}

// typeName returns the T of a receiver such as *T[K].
func typeName(receiver ast.Expr) string {
	for node := range ast.Preorder(receiver) {
		if ident, ok := node.(*ast.Ident); ok {
			return ident.Name
		}
	}
	return ""
}

func TestPublicDeclarationsNameNoInternalPackage(t *testing.T) {
	const root = "../.."
	checked := 0
	err := filepath.WalkDir(root, func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || name == root:
			return err
		case entry.IsDir() && (entry.Name() == "internal" || entry.Name() == "testdata" || entry.Name()[0] == '.'):
			return fs.SkipDir
		case name == filepath.Join(root, "cmd") || name == filepath.Join(root, "test"):
			return fs.SkipDir // Programs and test suites are no API.
		case strings.HasSuffix(name, ".go") && !strings.HasSuffix(name, "_test.go"):
			checked++
			for _, place := range internalNames(t, name, nil) {
				t.Errorf("%s shows in the public documentation", place)
			}
		}
		return nil
	})
	if err != nil || checked == 0 {
		t.Fatalf("%d files were checked: %v", checked, err)
	}
}

func TestTheCheckSeesWhatGodocShows(t *testing.T) {
	for declaration, shows := range map[string]bool{
		"type T x.Box[int]":                     true,
		"type T = x.T":                          true,
		"type T struct{ x.T }":                  true,
		"type T struct{ F []*x.T }":             true,
		"type T interface{ x.I }":               true,
		"func (*T[K]) M(x.T) {}":                true,
		"var V = x.V":                           true,
		"const C = x.C + 1":                     true,
		"type T struct{ f x.T }":                false,
		"func F() { x.F() }":                    false,
		"func (t) M(x.T) {}":                    false,
		"type t = x.T; type T struct{ t }":      false,
		"func f(x.T) {}; var v, w = x.V, x.W()": false,
	} {
		found := internalNames(t, "p.go", `package p; import "example.org/internal/x"; `+declaration)
		if len(found) > 0 != shows {
			t.Errorf("%s: found %q", declaration, found)
		}
	}
}
