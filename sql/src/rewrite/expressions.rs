//! Flink's operators, casts, literals and functions become calls of ours, which have Flink's types and values.

use datafusion::sql::sqlparser::ast::{
    AccessExpr, BinaryOperator, CastKind, CeilFloorKind, DataType, Expr, Function, FunctionArg, FunctionArgExpr,
    FunctionArguments, Ident, NullTreatment, ObjectName, Subscript, TrimWhereField, UnaryOperator, Value,
};
use hybrid_source::{Error, Result};

use super::template::{self, function, text};
use super::{Mode, call};
use crate::functions::{Functions, flinks_arguments};
use crate::syntax::{Length, declared_type, interval};

/// Its parts have been rewritten already.
pub(super) fn rewrite(expr: &mut Expr, mode: Mode, functions: &Functions) -> Result<()> {
    let replacement = match &*expr {
        Expr::Function(_) => of_call(expr, mode, functions)?,
        _ => literal(expr)?.or_else(|| operator(expr)).or_else(|| special_form(expr)),
    };
    if let Some(replacement) = replacement {
        *expr = replacement;
    }
    Ok(())
}

fn cast(value: Expr, kind: impl Into<String>) -> Expr {
    function("$cast", vec![value, text(kind)])
}

fn literal(expr: &Expr) -> Result<Option<Expr>> {
    Ok(match expr {
        Expr::Value(own) if let Value::Number(digits, _) = &own.value => {
            if digits.parse::<i64>().is_ok() || digits.contains(['e', 'E']) {
                return Ok(None);
            }
            let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
            let precision = whole.trim_start_matches('0').len().max(1) + fraction.len();
            if precision > 38 {
                return Err(
                    Error::config(format!("{digits} has more than 38 digits")).with_help("add e0 to make it a DOUBLE")
                );
            }
            Some(cast(text(digits), format!("DECIMAL({precision}, {})", fraction.len())))
        }
        Expr::TypedString(own) if matches!(own.data_type, DataType::Timestamp(None, _) | DataType::Time(None, _)) => {
            let Some(value) = own.value.clone().into_string() else { return Ok(None) };
            let digits =
                value.split_once('.').map_or(0, |(_, rest)| rest.bytes().take_while(u8::is_ascii_digit).count());
            let (name, most) = if let DataType::Time(..) = own.data_type { ("TIME", 6) } else { ("TIMESTAMP", 9) };
            Some(cast(text(value), format!("{name}({})", digits.min(most))))
        }
        _ => None,
    })
}

/// An interval becomes ours only in arithmetic, since a window wants its literal.
fn operand(expr: &Expr) -> Expr {
    let number = |count: i64| vec![Expr::value(Value::Number(count.to_string(), false))];
    match (expr, interval(expr)) {
        (Expr::Nested(inner), _) => operand(inner),
        (_, Some(Length::Millis(millis))) => function("$millis", number(millis)),
        (_, Some(Length::Months(months))) => function("$months", number(months)),
        (_, None) => expr.clone(),
    }
}

fn operator(expr: &Expr) -> Option<Expr> {
    match expr {
        Expr::BinaryOp { left, op, right } => {
            let name = match op {
                BinaryOperator::Plus => "$add",
                BinaryOperator::Minus => "$subtract",
                BinaryOperator::Multiply => "$multiply",
                BinaryOperator::Divide => "$divide",
                BinaryOperator::Modulo => "$mod",
                BinaryOperator::StringConcat => "$concat",
                _ => return None,
            };
            Some(function(name, vec![operand(left), operand(right)]))
        }
        // DataFusion makes one literal of a number and its sign.
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } if !matches!(**expr, Expr::Value(_) | Expr::Interval(_)) => {
            Some(function("$negate", vec![operand(expr)]))
        }
        _ => None,
    }
}

fn literal_text(expr: &Expr) -> Option<&str> {
    if let Expr::Value(own) = expr
        && let Value::SingleQuotedString(text) = &own.value
    {
        Some(text)
    } else {
        None
    }
}

fn special_form(expr: &Expr) -> Option<Expr> {
    let ours = |name, parts: &[Option<&Expr>]| function(name, parts.iter().flatten().copied().cloned().collect());
    let unit = |field: &dyn ToString| text(field.to_string().to_uppercase().trim_end_matches('S'));
    let negated_if = |negated: bool, expr| {
        if negated { Expr::UnaryOp { op: UnaryOperator::Not, expr: Box::new(expr) } } else { expr }
    };
    Some(match expr {
        Expr::Cast { kind, expr, data_type, format: None } => {
            let name = if matches!(kind, CastKind::TryCast | CastKind::SafeCast) { "$try_cast" } else { "$cast" };
            declared_type(&data_type.to_string()).ok()?;
            ours(name, &[Some(expr), Some(&text(data_type.to_string()))])
        }
        Expr::Extract { field, expr, .. } => ours("$extract", &[Some(&unit(field)), Some(expr)]),
        Expr::Floor { expr: value, field: CeilFloorKind::DateTimeField(field) }
        | Expr::Ceil { expr: value, field: CeilFloorKind::DateTimeField(field) } => {
            let [of_number, of_time] =
                if let Expr::Floor { .. } = expr { ["$floor", "$floor_to"] } else { ["$ceil", "$ceil_to"] };
            if field.to_string().eq_ignore_ascii_case("NoDateTime") {
                ours(of_number, &[Some(value)])
            } else {
                ours(of_time, &[Some(&unit(field)), Some(value)])
            }
        }
        Expr::Position { expr, r#in } => ours("$locate", &[Some(expr), Some(r#in)]),
        Expr::Substring { expr, substring_from, substring_for, .. } => {
            let first = Expr::value(Value::Number("1".into(), false));
            ours("$substring", &[Some(expr), substring_from.as_deref().or(Some(&first)), substring_for.as_deref()])
        }
        Expr::Overlay { expr, overlay_what, overlay_from, overlay_for } => {
            ours("$overlay", &[Some(expr), Some(overlay_what), Some(overlay_from), overlay_for.as_deref()])
        }
        Expr::Trim { trim_where, trim_what, expr, trim_characters: None } => {
            let name = match trim_where {
                Some(TrimWhereField::Leading) => "$ltrim",
                Some(TrimWhereField::Trailing) => "$rtrim",
                _ => "$btrim",
            };
            ours(name, &[Some(expr), trim_what.as_deref()])
        }
        // DataFusion's is quicker, and means the same but for these two characters.
        Expr::Like { pattern, escape_char: None, .. }
            if literal_text(pattern).is_some_and(|own| !own.contains(['_', '\\'])) =>
        {
            return None;
        }
        Expr::Like { negated, any: false, expr, pattern, escape_char } => {
            negated_if(*negated, ours("$like", &[Some(expr), Some(pattern), escape_char.as_deref()]))
        }
        Expr::SimilarTo { negated, expr, pattern, escape_char } => {
            negated_if(*negated, ours("$similar", &[Some(expr), Some(pattern), escape_char.as_deref()]))
        }
        Expr::IsJson { expr, kind, unique_keys: None, negated } => {
            let kind = text(kind.as_ref().map_or("VALUE".into(), ToString::to_string));
            negated_if(*negated, ours("$is_json", &[Some(expr), Some(&kind)]))
        }
        Expr::Array(array) => function("$array", array.elem.clone()),
        Expr::CompoundFieldAccess { root, access_chain } => access(root, access_chain)?,
        _ => return None,
    })
}

/// As in `t.items[1].name`.
fn access(root: &Expr, chain: &[AccessExpr]) -> Option<Expr> {
    chain.iter().try_fold(root.clone(), |outer, step| {
        Some(match (outer, step) {
            (Expr::Identifier(first), AccessExpr::Dot(Expr::Identifier(name))) => {
                Expr::CompoundIdentifier(vec![first, name.clone()])
            }
            (Expr::CompoundIdentifier(names), AccessExpr::Dot(Expr::Identifier(name))) => {
                Expr::CompoundIdentifier([names, vec![name.clone()]].concat())
            }
            (outer, AccessExpr::Dot(Expr::Identifier(name))) => function("get_field", vec![outer, text(&name.value)]),
            (outer, AccessExpr::Subscript(Subscript::Index { index })) => function("$item", vec![outer, index.clone()]),
            _ => return None,
        })
    })
}

fn of_call(expr: &Expr, mode: Mode, functions: &Functions) -> Result<Option<Expr>> {
    let Some((name, mut arguments)) = call(expr).filter(|(name, _)| !functions.has(name)) else { return Ok(None) };
    let Expr::Function(own) = expr else { return Ok(None) };
    let field = |field: &str| Ok(Some(function("$extract", vec![text(field), arguments[0].clone()])));
    let second = arguments.get(1).and_then(literal_text);
    let name = match (name.as_str(), arguments.len()) {
        ("sum" | "avg" | "first_value" | "last_value", 1) => {
            return Ok(in_batch(own, &name, &arguments[0]).filter(|_| mode == Mode::Batch));
        }
        ("if", 3) => return template::expr("CASE WHEN $0 THEN $1 ELSE $2 END", &arguments).map(Some),
        ("ifnull" | "nvl", 2) => return Ok(Some(function("coalesce", arguments))),
        ("json_string", 1) if crate::syntax::makes_json(&arguments[0]) => return Ok(Some(arguments[0].clone())),
        ("mod", 2) => return Ok(Some(function("$mod", arguments))),
        ("year" | "quarter" | "month" | "week" | "hour" | "minute" | "second", 1) => {
            return field(&name.to_uppercase());
        }
        ("dayofmonth", 1) => return field("DAY"),
        ("dayofweek", 1) => return field("DOW"),
        ("dayofyear", 1) => return field("DOY"),
        ("timestampadd" | "timestampdiff", 3) => {
            arguments[0] = text(arguments[0].to_string().to_uppercase().trim_start_matches("SQL_TSI_"));
            &name
        }
        // These spellings are DataFusion's alone.
        ("to_timestamp" | "to_date" | "to_char", 2) if second.is_some_and(|pattern| pattern.contains('%')) => {
            return Ok(None);
        }
        ("encode" | "decode", 2) if matches!(second, Some("hex" | "base64")) => return Ok(None),
        ("regexp_replace" | "regexp_count" | "regexp_instr", count)
            if count > 2 + usize::from(name == "regexp_replace") =>
        {
            return Ok(None);
        }
        ("to_char", 2) => return Ok(Some(function("date_format", arguments))),
        ("unix_timestamp", 0) => return template::expr("`$extract`('EPOCH', NOW())", &[]).map(Some),
        ("character_length", _) => "char_length",
        ("substr", _) => "substring",
        ("ceiling", _) => "ceil",
        ("pow", _) => "power",
        (other, _) => other,
    };
    let Some(counts) = flinks_arguments(name) else { return Ok(None) };
    if !counts.contains(&arguments.len()) || own.over.is_some() || own.filter.is_some() {
        let (least, most) = counts.into_inner();
        let counts = match most {
            usize::MAX => format!("at least {least}"),
            _ if most > least => format!("{least} to {most}"),
            _ => least.to_string(),
        };
        return Err(Error::config(format!("{} takes {counts} arguments, and no clause", own.name)));
    }
    Ok(Some(function(&format!("${name}"), arguments)))
}

/// An aggregate whose namesake in DataFusion means something else.
fn in_batch(own: &Function, name: &str, argument: &Expr) -> Option<Expr> {
    let like_it = |name: &str, argument: Expr| {
        let mut other = Function { name: ObjectName::from(vec![Ident::new(name)]), ..own.clone() };
        if let FunctionArguments::List(list) = &mut other.args {
            list.args = vec![FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))];
        }
        Expr::Function(other)
    };
    let parts = || vec![like_it("sum", function("$widen", vec![argument.clone()])), like_it("min", argument.clone())];
    Some(match name {
        "sum" => function("$total", parts()),
        "avg" => function("$average", [parts(), vec![like_it("count", argument.clone())]].concat()),
        _ => Expr::Function(Function {
            null_treatment: own.null_treatment.or(Some(NullTreatment::IgnoreNulls)),
            ..own.clone()
        }),
    })
}
