package replay

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxFileBytes = 128 << 20
	// The header may stand below this many lines of title.
	maxTitleLines = 20
)

// row is one record of a table. Its first error sticks.
type row struct {
	columns   map[string]int
	cells     []string
	separator rune
	err       error
}

// readTable finds the header that has the columns, and calls each for the rows below it.
func readTable(path string, columns []string, mostRows int, each func(*row)) error {
	text, err := readText(path)
	if err != nil {
		return err
	}
	r, body, above, err := findHeader(text, columns)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	in, rows := newReader(body, r.separator), 0
	for {
		r.cells, err = in.Read()
		if bad, ok := errors.AsType[*csv.ParseError](err); ok {
			return fmt.Errorf("%s:%d: %w", path, above+bad.StartLine, bad.Err)
		} else if err != nil && rows == 0 {
			return fmt.Errorf("%s has no rows below its header", path)
		} else if err != nil {
			return nil
		} else if filled(r.cells) == 0 {
			continue
		}
		if rows++; rows > mostRows {
			return fmt.Errorf("%s has more than %d rows, which is the limit", path, mostRows)
		} else if filled(r.cells) > len(r.columns) {
			r.failf("the row has %d cells, and the header %d", filled(r.cells), len(r.columns))
		} else {
			each(r)
		}
		if line, _ := in.FieldPos(0); r.err != nil {
			return fmt.Errorf("%s:%d: %w", path, above+line, r.err)
		}
	}
}

func readText(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	var text strings.Builder
	if n, err := io.Copy(&text, io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxFileBytes+1)); err != nil {
		return "", err
	} else if n > maxFileBytes {
		return "", fmt.Errorf("%s has more than %d MiB, which is the limit", path, maxFileBytes>>20)
	}
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text.String()), nil
}

func newReader(text string, separator rune) *csv.Reader {
	in := csv.NewReader(strings.NewReader(text))
	in.Comma, in.FieldsPerRecord, in.ReuseRecord, in.TrimLeadingSpace = separator, -1, true, separator != '\t'
	return in
}

// filled counts the cells up to the last that is not empty.
func filled(cells []string) (n int) {
	for i, cell := range cells {
		if strings.TrimSpace(cell) != "" {
			n = i + 1
		}
	}
	return n
}

// findHeader also gives the text below the header, and the number of lines above that.
func findHeader(text string, columns []string) (header *row, body string, above int, err error) {
	missing := columns
	for body = text; above <= maxTitleLines && body != ""; {
		var line string
		line, body, _ = strings.Cut(body, "\n")
		above++
		for _, separator := range ",;\t|" {
			cells, _ := newReader(line, separator).Read() // a title need not be a record
			header = &row{columns: map[string]int{}, separator: separator}
			for i, cell := range cells[:filled(cells)] {
				name := strings.ToLower(strings.Join(strings.Fields(cell), "_"))
				if _, twice := header.columns[name]; name == "" {
					name = strconv.Itoa(i)
				} else if twice {
					header.failf("the header has two columns called %.40q", name)
				}
				header.columns[name] = i
			}
			absent := slices.DeleteFunc(slices.Clone(columns), header.has)
			if len(absent) == 0 {
				return header, body, above, header.err
			} else if len(absent) < len(missing) {
				missing = absent
			}
		}
	}
	return nil, "", 0, fmt.Errorf("no header has the columns %s; it needs %s", strings.Join(missing, ", "), strings.Join(columns, ","))
}

func (r *row) failf(format string, args ...any) {
	if r.err == nil {
		r.err = fmt.Errorf(format, args...)
	}
}

func (r *row) has(column string) bool {
	_, has := r.columns[column]
	return has
}

// text is empty for a column that the table or the row lacks.
func (r *row) text(column string) string {
	if at, has := r.columns[column]; has && at < len(r.cells) {
		return strings.TrimSpace(r.cells[at])
	}
	return ""
}

func (r *row) name(column string) string {
	if r.text(column) == "" {
		r.failf("%s is empty", column)
	}
	return r.text(column)
}

// In much of the world 64.000 is 64000.
var grouped = regexp.MustCompile(`^[1-9]\d{0,2}\.\d{3}$`)

func (r *row) number(column string, most float64) float64 {
	text := r.text(column)
	value, err := strconv.ParseFloat(text, 64)
	if err != nil || !(value >= 0 && value <= most) {
		r.failf("%s is %.40q, and must be a plain number from 0 to %.0f", column, text, most)
		return 0
	} else if r.separator != ',' && grouped.MatchString(text) {
		r.failf("%s is %s, in which the dot may part thousands; write it without", column, text)
	}
	return value
}

func (r *row) whole(column string, most int64) int64 {
	value := r.number(column, float64(most))
	if value != float64(int64(value)) || grouped.MatchString(r.text(column)) {
		r.failf("%s is %s, and must be a whole number with no dot", column, r.text(column))
	}
	return int64(value)
}

// writeTable writes CSV. A name that a spreadsheet would take for a formula gets an apostrophe.
func writeTable(w io.Writer, header []string, rows int, cells func(row int) []string) error {
	out := csv.NewWriter(w)
	_ = out.Write(header) // Error reports it
	for i := range rows {
		record := cells(i)
		for at, cell := range record {
			if strings.IndexAny(cell, "=+-@") == 0 {
				record[at] = "'" + cell
			}
		}
		_ = out.Write(record)
	}
	out.Flush()
	return out.Error()
}
