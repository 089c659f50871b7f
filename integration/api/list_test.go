package api

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"maps"
	"slices"
	"strings"
	"testing"
)

// list gives a sorted line for each thing that a program which imports the
// packages can use. That includes the members of internal and unexported types
// that an alias, a field or a signature leads to, which go doc does not show.
// Parameter names are left out, as no caller depends on them.
func list(packages []*types.Package) []string {
	l := lister{lines: map[string]bool{}, seen: map[*types.TypeName]bool{}}
	for _, p := range packages {
		for _, name := range p.Scope().Names() {
			if object := p.Scope().Lookup(name); object.Exported() {
				l.object(object)
			}
		}
	}
	return slices.Sorted(maps.Keys(l.lines))
}

func isInternal(path string) bool { return slices.Contains(strings.Split(path, "/"), "internal") }

func isTestRig(path string) bool { return strings.HasPrefix(path, module+"integration/") }

type lister struct {
	lines map[string]bool
	seen  map[*types.TypeName]bool
}

func (l lister) add(owner types.Object, format string, args ...any) {
	l.lines[strings.TrimPrefix(owner.Pkg().Path(), module)+": "+owner.Name()+fmt.Sprintf(format, args...)] = true
}

func (l lister) object(object types.Object) {
	switch o := object.(type) {
	case *types.Const:
		l.add(o, " const %s = %s", l.name(o.Type()), o.Val().ExactString())
	case *types.Var:
		l.add(o, " var %s", l.name(o.Type()))
	case *types.Func:
		l.add(o, " %s", l.name(o.Type()))
	case *types.TypeName:
		if o.IsAlias() {
			l.add(o, " type = %s", l.name(o.Type()))
		} else if !l.seen[o] {
			l.seen[o] = true
			l.named(o, o.Type().(*types.Named))
		}
	}
}

func (l lister) named(o *types.TypeName, t *types.Named) {
	params := l.typeParams(t.TypeParams())
	switch u := t.Underlying().(type) {
	case *types.Struct:
		l.add(o, " type%s struct", params)
		l.fields(o, u, map[*types.Struct]bool{})
	case *types.Interface:
		// One more method would break every implementation, so it changes this line.
		var names []string
		for m := range u.Methods() {
			names = append(names, m.Name())
		}
		l.add(o, " type%s interface{%s}", params, strings.Join(names, ", "))
	default:
		l.add(o, " type%s %s", params, l.name(u))
	}
	byValue := types.NewMethodSet(t)
	for _, set := range []*types.MethodSet{byValue, types.NewMethodSet(types.NewPointer(t))} {
		for m := range set.Methods() {
			if method := m.Obj(); method.Exported() {
				kind := "method"
				if byValue.Lookup(nil, method.Name()) == nil {
					kind = "pointer method"
				}
				l.add(o, ".%s %s%s", method.Name(), kind, l.signature(method.Type().(*types.Signature)))
			}
		}
	}
}

// fields lists those of s, and those that its unexported embedded structs
// promote. A tag is part of the line: it names the field in JSON.
func (l lister) fields(owner *types.TypeName, s *types.Struct, visited map[*types.Struct]bool) {
	visited[s] = true
	for i := range s.NumFields() {
		switch f := s.Field(i); {
		case f.Exported():
			kind := "field"
			if f.Embedded() {
				kind = "embedded"
			}
			l.add(owner, ".%s %s %s", f.Name(), kind, strings.TrimSpace(l.name(f.Type())+" "+s.Tag(i)))
		case f.Embedded():
			t := f.Type().Underlying()
			if p, ok := t.(*types.Pointer); ok {
				t = p.Elem().Underlying()
			}
			if inner, ok := t.(*types.Struct); ok && !visited[inner] {
				l.fields(owner, inner, visited)
			}
		}
	}
}

// name spells a type, and lists those of this module that it mentions.
func (l lister) name(typ types.Type) string {
	switch t := types.Unalias(typ).(type) {
	case *types.Named:
		o := t.Obj()
		if o.Pkg() == nil {
			return o.Name()
		}
		path, ours := strings.CutPrefix(o.Pkg().Path(), module)
		if ours {
			l.object(o)
		}
		var args []string
		for arg := range t.TypeArgs().Types() {
			args = append(args, l.name(arg))
		}
		return path + "." + o.Name() + bracketed(args)
	case *types.Pointer:
		return "*" + l.name(t.Elem())
	case *types.Slice:
		return "[]" + l.name(t.Elem())
	case *types.Array:
		return fmt.Sprintf("[%d]%s", t.Len(), l.name(t.Elem()))
	case *types.Map:
		return "map[" + l.name(t.Key()) + "]" + l.name(t.Elem())
	case *types.Chan:
		return [...]string{types.SendRecv: "chan ", types.SendOnly: "chan<- ", types.RecvOnly: "<-chan "}[t.Dir()] + l.name(t.Elem())
	case *types.Signature:
		return "func" + l.signature(t)
	case *types.Struct:
		for f := range t.Fields() {
			l.name(f.Type())
		}
	case *types.Interface:
		if t.Empty() {
			return "any"
		}
		for m := range t.Methods() {
			l.name(m.Type())
		}
	}
	return types.Unalias(typ).String()
}

func (l lister) signature(s *types.Signature) string {
	tuple := func(t *types.Tuple) (names []string) {
		for v := range t.Variables() {
			names = append(names, l.name(v.Type()))
		}
		return names
	}
	params, results := tuple(s.Params()), tuple(s.Results())
	if last := len(params) - 1; s.Variadic() {
		params[last] = "..." + strings.TrimPrefix(params[last], "[]")
	}
	result := strings.Join(results, ", ")
	if len(results) > 1 {
		result = "(" + result + ")"
	}
	return strings.TrimSpace(l.typeParams(s.TypeParams()) + "(" + strings.Join(params, ", ") + ") " + result)
}

func (l lister) typeParams(params *types.TypeParamList) string {
	var names []string
	for p := range params.TypeParams() {
		names = append(names, p.Obj().Name()+" "+l.name(p.Constraint()))
	}
	return bracketed(names)
}

func bracketed(names []string) string {
	if len(names) == 0 {
		return ""
	}
	return "[" + strings.Join(names, ", ") + "]"
}

// sources imports packages of this module from their text.
type sources map[string]string

func (s sources) Import(path string) (*types.Package, error) {
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, path, s[strings.TrimPrefix(path, module)], 0)
	if err != nil {
		return nil, err
	}
	return (&types.Config{Importer: s}).Check(path, files, []*ast.File{file}, nil)
}

func TestWhatGoDocHidesIsListedToo(t *testing.T) {
	p, err := sources{
		"internal/in": `package in
			type Aliased struct{ Next *Deeper; hidden Unreached }
			type Deeper int
			func (*Deeper) Change(by ...int) {}
			type Core struct{ Promoted bool "tag" }
			func (Core) Get() (n int, err error) { return }
			type Unreached struct{ Field int }`,
		"p": `package p
			import "` + module + `internal/in"
			const Limit = 1 << 3
			type Alias = in.Aliased
			type core = in.Core
			type Outer struct{ *core }
			type result interface{ Done() }
			func Start(func(name string)) map[string]result { return nil }`,
	}.Import(module + "p")
	must(t, err)
	want := []string{
		"internal/in: Aliased type struct",
		"internal/in: Aliased.Next field *internal/in.Deeper",
		"internal/in: Deeper type int",
		"internal/in: Deeper.Change pointer method(...int)",
		"p: Alias type = internal/in.Aliased",
		"p: Limit const untyped int = 8",
		"p: Outer type struct",
		"p: Outer.Get method() (int, error)",
		"p: Outer.Promoted field bool tag",
		"p: Start func(func(string)) map[string]p.result",
		"p: result type interface{Done}",
		"p: result.Done method()",
	}
	if got := list([]*types.Package{p}); !slices.Equal(got, want) {
		t.Errorf("got\n%s", strings.Join(got, "\n"))
	}
}
