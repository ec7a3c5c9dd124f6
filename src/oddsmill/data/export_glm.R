# Writes a logistic glm for `oddsmill import`. It needs only base R.
#
#   oddsmill_export(fit, "exported.json")
#
# The file holds the predictors' levels and the model's predictions for synthetic records, from
# which oddsmill rebuilds and checks the model. It holds none of the training records.
oddsmill_export <- function(fit, file) {
  if (!identical(class(fit)[1], "glm") || fit$family$link != "logit" ||
    !fit$family$family %in% c("binomial", "quasibinomial")) {
    stop("oddsmill imports a binomial glm with the logit link.")
  }
  if (!fit$converged) stop("The fit did not converge.")
  if (anyNA(coef(fit))) stop("Some coefficients are NA. Remove the collinear terms.")
  if (!is.null(fit$call$offset)) stop("Write the offset in the formula, as offset(column).")

  formula <- delete.response(terms(fit))
  expressions <- as.list(attr(formula, "variables"))[-1]
  data <- lapply(setNames(nm = all.vars(formula)), function(name) {
    eval(as.name(name), fit$data, environment(formula))
  })
  # A short vector, such as the breaks of cut(), is a constant and no column.
  is_column <- lengths(data) >= length(fit$y)
  literals <- function(e) {
    if (is.call(e)) {
      return(unlist(lapply(as.list(e)[-1], literals)))
    }
    if (is.name(e) && as.character(e) %in% names(data)[!is_column]) e <- data[[as.character(e)]]
    if (is.numeric(e)) e[is.finite(e)]
  }
  columns_in <- function(e) intersect(all.vars(e), names(data)[is_column])

  columns <- lapply(setNames(nm = names(data)[is_column]), function(name) {
    values <- data[[name]]
    if (is.matrix(values)) stop("The predictor ", name, " is a matrix. Use plain columns.")
    uses <- which(vapply(expressions, function(e) name %in% columns_in(e), NA))
    is_factor <- vapply(expressions[uses], function(e) {
      is.call(e) && deparse(e[[1]]) %in% c("factor", "as.factor", "ordered", "relevel", "C")
    }, NA)
    if (!is.numeric(values) || any(is_factor)) {
      return(list(name = name, levels = sort(unique(values))))
    }
    cuts <- as.numeric(unlist(lapply(expressions[uses], literals)))
    cuts <- sort(unique(c(cuts, -cuts)))
    steps <- pmax(abs(cuts) * 2^-52, 1e-300)
    ends <- range(pretty(values[is.finite(values)]))
    # Values around a cut, even one outside the usual range, tell a bend there from a jump.
    around <- cuts + outer(abs(cuts) + 1, c(-0.37, -0.011, 0.011, 0.37))
    beside <- c(cuts - steps, cuts, cuts + steps, around)
    list(name = name, cuts = cuts, beside = beside, ends = ends)
  })

  pairs <- list()
  in_terms <- attr(formula, "factors")
  for (term in seq_along(attr(formula, "term.labels"))) {
    together <- sort(unique(unlist(lapply(expressions[in_terms[, term] > 0], columns_in))))
    if (length(together) > 1) pairs <- unique(c(pairs, combn(together, 2, simplify = FALSE)))
  }

  if (exists(".Random.seed", globalenv())) {
    state <- get(".Random.seed", globalenv())
    on.exit(assign(".Random.seed", state, globalenv()))
  }
  set.seed(1)
  sizes <- vapply(columns, function(own) length(own$levels) + 3 * length(own$cuts) + 2, 0)
  rows <- 500 + 25 * (sum(sizes) + sum(vapply(pairs, function(pair) prod(sizes[pair]), 0)))
  if (rows > 1e5) stop("The model has too many coefficients to export.")
  probes <- data.frame(row.names = seq_len(rows))
  for (own in columns) {
    values <- own$levels
    if (is.null(values)) {
      values <- c(own$beside, runif(length(own$beside) + 20, own$ends[1], own$ends[2]))
    }
    probes[[own$name]] <- values[sample.int(length(values), rows, replace = TRUE)]
  }
  # A level that only rows with missing values had is unknown to the model.
  frame <- suppressWarnings(model.frame(formula, probes, na.action = na.pass))
  known <- complete.cases(frame)
  for (name in names(fit$xlevels)) known <- known & frame[[name]] %in% fit$xlevels[[name]]
  probes <- probes[known, , drop = FALSE]
  log_odds <- suppressWarnings(predict(fit, probes))
  probes <- probes[is.finite(log_odds), , drop = FALSE]

  listed <- function(items) paste0("[", paste(items, collapse = ","), "]")
  number <- function(x) sprintf("%.17g", x)
  text <- function(x) {
    if (is.numeric(x)) x <- vapply(x, format, "", digits = 15, scientific = FALSE)
    vapply(enc2utf8(as.character(x)), function(one) {
      codes <- utf8ToInt(one)
      plain <- codes >= 32 & !codes %in% c(34, 92)
      escaped <- ifelse(plain, intToUtf8(codes, multiple = TRUE), sprintf("\\u%04x", codes))
      paste0('"', paste(escaped, collapse = ""), '"')
    }, "")
  }
  described <- vapply(columns, function(own) {
    levels <- text(own$levels)
    values <- probes[[own$name]]
    values <- if (length(levels)) levels[match(values, own$levels)] else number(values)
    sprintf(
      '{"name":%s,"levels":%s,"cuts":%s,"values":%s}',
      text(own$name), listed(levels), listed(number(own$cuts)), listed(values)
    )
  }, "")
  # Weights may stand for records or tilt the classes, so only the user knows the prevalence.
  prevalence <- if (is.null(fit$call$weights)) number(weighted.mean(fit$y, fit$prior.weights))
  response <- model.response(model.frame(fit))
  content <- sprintf(
    '{"r_glm":1,"positive":%s,"prevalence":%s,"pairs":%s,"columns":%s,"log_odds":%s}',
    text(if (is.factor(response)) levels(response)[2] else "1"),
    if (is.null(prevalence)) "null" else prevalence,
    listed(vapply(pairs, function(pair) listed(text(pair)), "")),
    listed(described), listed(number(log_odds[is.finite(log_odds)]))
  )
  writeLines(content, file, useBytes = TRUE)
  invisible(file)
}
